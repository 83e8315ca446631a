from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import TINY, abstract, assert_close, bf16, check, emitters, for_gpu, name_of, random, times_read, traffic

from hlokit.runtime.thunks import MemsetThunk, WhileThunk


def recurrence(gate, x, reverse=False):
    return lax.scan(lambda h, step: (step[0] * h + step[1], h), x[0], (gate, x), reverse=reverse)


@pytest.mark.parametrize("shape", [(1, 50), (37, 1000), (100, 3, 11), (300,), (70, 2)], ids=name_of)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_is_one_kernel_with_no_memset(shape, reverse):
    executable = check(
        lambda g, x: recurrence(g * 2 + 1, x, reverse), random(shape, np.int32), random(shape, np.int32, 1)
    )
    assert emitters(executable)[-1] == "lanes"
    assert not any(isinstance(thunk, MemsetThunk | WhileThunk) for thunk in executable.thunks)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(3, 37, 40), (2, 3, 20, 9)], ids=name_of)
def test_a_scan_of_batches_needs_no_transposes(shape, reverse):
    def batched(gate, x):
        function = partial(recurrence, reverse=reverse)
        for _ in shape[2:]:
            function = jax.vmap(function)
        return function(gate * 2 + 1, x)

    executable = check(batched, random(shape, np.int32), random(shape, np.int32, 1))
    assert (len(executable.thunks), emitters(executable)) == (1, ["lanes"])


@pytest.mark.parametrize("mix", [lambda row: row, lambda row: row - row.max()], ids=["lanes", "host"])
def test_a_transposed_output_keeps_what_the_loop_leaves(mix):
    def some_rows(x, rows):
        def step(i, x):
            return lax.dynamic_update_slice(x, mix(rows * i.astype(x.dtype)), (2 * i, 0, 0))

        return lax.fori_loop(0, 3, step, x).swapaxes(0, 1)

    check(some_rows, random((7, 5, 16), np.int32), random((1, 5, 16), np.int32, 1))


def test_a_recurrence_reads_its_inputs_once_and_ahead():
    gate, x = random((128, 2048)), random((128, 2048), seed=1)
    counts = traffic(recurrence, gate, x)
    assert times_read(counts, 0, gate) == 1
    assert counts.written.block_bytes == x.nbytes + x[0].nbytes
    compiled = for_gpu(recurrence, abstract((900, 9000)), abstract((900, 9000)))
    assert compiled.ptx.count("ld.global") >= 32
    assert not any(each.stack_bytes for each in compiled.resources.values())


def test_each_step_rounds_as_it_would_on_the_host():
    check(
        lambda x: lax.fori_loop(0, 300, lambda _, total: total + x, x), np.ones(40, bf16), reference=lambda x: x * 256
    )


def test_a_lane_may_have_several_components():
    def state_space(decay, u, b):
        def step(h, inputs):
            h = h * decay + inputs[0][..., None] * inputs[1][:, None]
            return h, h.sum(-1)

        return lax.scan(step, jnp.zeros((3, 40, 16), np.float32), (u, b))

    executable = check(
        state_space, np.abs(random((40, 16))) / 4, random((20, 3, 40)), random((20, 3, 16)), compare=assert_close
    )
    assert emitters(executable) == ["lanes"]


def test_components_may_come_first_and_be_picked_at_run_time():
    def steps(x):
        return lax.fori_loop(0, 7, lambda i, x: jnp.stack([x[1], x[2], x[0] + x[i % 3]]), x)

    assert emitters(check(steps, random((3, 500), np.int32))) == ["lanes"]


def test_the_number_of_iterations_may_be_an_argument():
    def steps(n, x):
        return lax.fori_loop(0, n, lambda i, s: (s[0] * 3 + x[i], s[1].at[i].set(s[0])), (x[0], -x))

    for count in 0, 5, 40:
        executable = check(steps, np.int32(count), random((40, 70), np.int32))
    assert not any(isinstance(thunk, WhileThunk) for thunk in executable.thunks)


@pytest.mark.parametrize("whole", [False, True])
def test_a_lane_may_read_what_it_stored_before(whole):
    def table(x):
        rows = lax.fori_loop(
            2, 25, lambda i, t: t.at[i].set(t[i - 1] * 3 + t[i - 2] + t[i]), x
        )  # Some are out of bounds.
        return rows if whole else rows[-1]

    assert "lanes" in emitters(check(table, random((20, 300), np.int32)))


def collatz(n):
    return lax.while_loop(
        lambda s: s[0] > 1, lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1), (n, 0)
    )[1]


def test_each_lane_of_a_batched_loop_stops_by_itself():
    assert emitters(check(jax.vmap(collatz), np.arange(300))) == ["lanes"]


def test_a_loop_on_scalars_runs_in_one_thread():
    assert emitters(check(collatz, np.int64(27))) == ["lanes"]


def test_a_random_key_is_shared_by_all_lanes():
    def walk(key, x):
        def step(state, _):
            key, own = jax.random.split(state[0])
            return (key, state[1] + jax.random.bits(own, x.shape, np.uint32)), None

        return lax.scan(step, (key, x), length=5)[0]

    check(walk, np.array([1, 2], np.uint32), random(100, np.uint32))


@pytest.mark.parametrize(
    ("step", "trips"),
    [
        (lambda i, x: x + jnp.roll(x, 1), 2),  # These two run in pairs.
        (lambda i, x: x + x[i], 2),
        (lambda i, x: x - x.max(), 5),
        (lambda i, x: x.at[i * 2].set(x.sum(dtype=x.dtype)), 5),
        (lambda i, x: lax.dynamic_update_slice(x, jnp.arange(100, dtype=x.dtype) + i.astype(x.dtype), (i,)), 5),
    ],
    ids=["roll", "pick", "reduce", "scatter", "overlap"],
)
def test_lanes_that_need_each_other_are_counted_instead(step, trips):
    executable = check(lambda x: lax.fori_loop(2, 7, step, x), random(300, np.int32), target=TINY)
    assert [thunk.trip_count for thunk in executable.thunks if isinstance(thunk, WhileThunk)] == [trips]


def test_a_loop_that_runs_until_all_lanes_are_done_keeps_updating_them():
    check(lambda x: lax.while_loop(lambda x: (x < 100).any(), lambda x: x + 7, x), np.arange(200))


@pytest.mark.parametrize(
    ("start", "step", "test"),
    [
        (0, 3, lambda i: i <= 9),
        (20, -4, lambda i: i > 1),
        (5, 1, lambda i: i < 5),
        (3, 2, lambda i: lax.gt(np.int8(12), i)),
        (100, 20, lambda i: i > 0),
    ],
)
def test_trip_counts(start, step, test):
    def steps(x):
        return lax.while_loop(lambda s: test(s[0]), lambda s: (s[0] + step, jnp.roll(s[1], 1)), (np.int8(start), x))

    check(steps, np.arange(100))


@pytest.mark.parametrize("place", [lambda i: i, lambda i: 5 - i, lambda i: i // 2, lambda i: i + 1, lambda i: 2 * i])
def test_an_array_keeps_its_first_values_unless_the_loop_fills_it(place):
    def steps(x):
        return lax.fori_loop(
            0, 6, lambda i, out: lax.dynamic_update_index_in_dim(out, x + i, place(i), 0), jnp.full((6, 50), 9)
        )

    check(steps, np.arange(50))


def test_a_long_chain_before_a_loop_shares_its_constants():
    def function(x):
        for _ in range(40):
            x = x * 3 + 1
        return lax.fori_loop(0, 100, lambda _, y: y * 3 + 1, x)

    assert emitters(check(function, random(101, np.int32)))[-1] == "lanes"


def test_a_start_that_has_many_paths_to_its_counter_compiles():
    def function(x):
        def step(i, y):
            low, high = i, i + 100
            for _ in range(15):
                low, high = lax.select(low < high, low, high), lax.select(low < high, high, low)
            return lax.dynamic_update_slice(y, x[:1] + i, (low,))

        return lax.fori_loop(np.int32(0), np.int32(8), step, x)

    check(function, random(8, np.int32))

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ops import segment_max, segment_min, segment_sum
from support import FULL, TINY, abstract, bf16, check, emitters, for_gpu, name_of, random, small_integers


def ids(count, below):
    return np.random.default_rng(2).integers(-2, below + 2, count, np.int32)


@pytest.mark.parametrize(
    "update",
    [
        lambda x: x.at[1:-1, 2:].set(x[2:, :-2]),
        lambda x: x.at[:, 1:].add(x[:, :-1]),
        lambda x: x.at[3:].max(-x[:-3]),
        lambda x: jnp.ones((21, 40), x.dtype).at[1:-1, 2:-3].set(x),
        lambda x: lax.dynamic_update_slice(x, -x[2:, 1:], (5, 0)),
    ],
    ids=["set", "add", "rows", "padding", "clamped"],
)
@pytest.mark.parametrize("dtype", [np.int8, bf16], ids=name_of)
def test_an_update_of_most_of_an_array_is_one_kernel(update, dtype):
    executable = check(update, random((19, 35), dtype))
    assert (len(executable.thunks), emitters(executable)) == (1, ["loop"])


@pytest.mark.parametrize("starts", [(0, 2), (1, 3), (-1, 0), (2, 0)])
def test_a_constant_window_that_is_partly_outside_is_dropped(starts):
    numbers = lax.ScatterDimensionNumbers((0, 1), (), (1, 0))
    check(lambda x: lax.scatter_add(x, np.int32(starts[::-1]), x[1:, 2:], numbers), random((9, 11), np.int32))


def test_an_update_that_can_be_made_in_place_stays():
    compiled = for_gpu(lambda x, y: (x + 1).at[1:].set(y), abstract((900, 64)), abstract((899, 64)))
    assert emitters(compiled) == ["loop", "scatter_stores"]


def steps_to_one(n):
    """It never ends for 0."""
    return lax.while_loop(lambda state: state[0] != 1, lambda state: (state[0] // 2, state[1] + 1), (n, 0 * n))[1]


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (lambda x: x.at[1:].apply(steps_to_one) + 0 * x, [0, 0, 1, 1, 2, 2]),
        (lambda x: lax.iota(x.dtype, 6).at[x[4]].apply(steps_to_one), [0, 1, 2, 3, 2, 5]),
        (lambda x: lax.fori_loop(0, x[0], lambda _, y: y + x.at[x].apply(steps_to_one), x), [0, 1, 2, 3, 4, 5]),
        (
            lambda x: lax.fori_loop(1, 3, lambda i, y: y.at[x[i] * 3].apply(steps_to_one), x % 5),
            [0, 1, 2, 1, 4, 0],
        ),
    ],
    ids=["window", "one element", "loop with no trips", "dropped in a loop"],
)
def test_a_combiner_with_a_loop_runs_only_where_it_is_asked_to(function, want):
    check(function, np.arange(6, dtype=np.int32), reference=lambda _: np.int32(want))


def test_loads_do_not_run_ahead_through_a_loop():
    def total(x):
        def step(state):
            place = jnp.zeros(1, x.dtype).at[0].set(state[0]).at[0].apply(steps_to_one)[0]
            return state[0] - 1, state[1] + lax.dynamic_slice(x, (place,), (1,))

        return lax.while_loop(lambda state: state[0] > 0, step, (np.int32(6), x[:1]))[1]

    check(total, np.arange(8, dtype=np.int32), reference=lambda _: np.int32([8]))


def statistics(x, ids, count):
    counts = segment_sum(jnp.ones(x.shape, np.int32), ids, count)
    return segment_sum(x, ids, count), segment_max(x, ids, count), segment_min(x, ids, count), counts


@pytest.mark.parametrize(
    ("shape", "count", "target", "kernel"),
    [
        ((30_000,), 50, FULL, "scatter_bins"),
        ((9000, 3), 11, TINY, "scatter_bins"),
        ((9000,), 3000, TINY, "scatter_cached"),
        ((2000, 20), 70, TINY, "scatter_inverted"),
    ],
    ids=name_of,
)
def test_scatters_at_the_same_ids_share_a_kernel(shape, count, target, kernel):
    executable = check(lambda *a: statistics(*a, count), small_integers(shape), ids(shape[0], count), target=target)
    assert emitters(executable).count(kernel) == 1


def test_a_scatter_that_needs_another_is_not_merged_with_it():
    def spread(x, ids):
        return segment_min(x - segment_max(x, ids, 30)[ids], ids, 30)

    check(spread, small_integers(9000), ids(9000, 30), target=TINY)


def test_scatters_that_are_indexed_by_merged_ones_keep_their_own_indices():
    def second_hand(values, *two):
        numbers, results = lax.ScatterDimensionNumbers((), (0,), (0,)), []
        for at, scatter in zip(two, (lax.scatter_add, lax.scatter_max), strict=True):
            places = jnp.zeros((50, 1), np.int32).at[at]
            largest, total = places.max(values), places.add(values)
            results += [total, scatter(jnp.zeros(50, np.int32), largest, np.arange(50, dtype=np.int32), numbers)]
            results += [places.min(values)]
        return results

    check(second_hand, ids(400, 50)[:, None], ids(400, 50)[::-1].copy(), ids(400, 30))


@pytest.mark.parametrize("second", [segment_sum, segment_max], ids=name_of)
def test_outputs_that_fit_on_chip_only_apart_stay_apart(second):
    def both(x, ids):
        return segment_sum(x, ids, 40_000), second(x * x, ids, 40_000)

    compiled = for_gpu(both, abstract((1 << 25,)), abstract((1 << 25,), np.int32))
    assert emitters(compiled).count("scatter_bins") == 2

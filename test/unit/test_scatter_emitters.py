"""Each scatter strategy, on ids of every kind."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_support import run_kernel
from support import (
    ALL_TYPES,
    DEVICE,
    FLOATS,
    FULL,
    TINY,
    abstract,
    assert_same,
    bf16,
    check,
    compile_checked,
    emitters,
    for_gpu,
    name_of,
    random,
    results_of,
    run,
    small_integers,
    stablehlo,
)

from hlokit import DeviceDescription
from hlokit.lowering.emitters.atomics import retry_until_swapped

INVERTED = ["scatter_count", "scatter_allot", "scatter_order", "scatter_inverted"]
UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def ids_of_every_kind(count, keys):
    generator = np.random.default_rng(count)
    uniform = generator.integers(0, keys, count)
    kinds = [
        uniform,
        np.sort(uniform),
        keys ** generator.random(count) - 1,
        np.full(count, keys - 1),
        np.arange(count) % 2 * (keys // 2),
        np.where(generator.random(count) < 0.5, uniform, generator.choice([-1, keys, 2**31 - 1, -(2**31)], count)),
        np.full(count, -1),
    ]
    return [each.astype(np.int32) for each in kinds]


def scatter_rows(name):
    """Unlike `x.at[ids]`, this does not wrap negative ids."""

    def function(x, ids, updates):
        numbers = lax.ScatterDimensionNumbers(tuple(range(1, x.ndim)), (0,), (0,))
        return getattr(lax, name)(x, ids[:, None], updates, numbers, mode="promise_in_bounds")

    return function


def expected(name, x, ids, updates):
    wide = np.float64 if x.dtype.type in FLOATS else x.dtype
    result, inside = x.astype(wide), (ids >= 0) & (ids < len(x))
    UFUNCS[name].at(result, ids[inside], updates[inside].astype(wide))
    return result.astype(x.dtype)


def exact_updates(name, shape, dtype):
    """Values that give the same in any order."""
    if dtype in FLOATS and name in ("add", "mul"):
        return small_integers(shape, dtype) if name == "add" else np.sign(random(shape)).astype(dtype)
    return random(shape, dtype, 1) | np.array(name == "mul", dtype) if dtype not in FLOATS else random(shape, dtype, 1)


def strategy(executable):
    return [each for each in emitters(executable) if each not in ("loop", "scatter_chunks")]


def check_all_ids(name, keys, count, row=(), dtype=np.float32, target=TINY, **options):
    x, updates = small_integers((keys, *row), dtype), exact_updates(name, (count, *row), dtype)
    kinds = ids_of_every_kind(count, keys)
    executable = compile_checked(stablehlo(scatter_rows(f"scatter_{name}"), x, kinds[0], updates, **options), target)
    for ids in kinds:
        assert_same(executable(x, ids, updates), expected(name, x, ids, updates))
    return strategy(executable)


@pytest.mark.parametrize("donated", [(), (0,)], ids=["copied", "in place"])
@pytest.mark.parametrize(
    ("name", "keys", "count", "row", "target", "kernels"),
    [
        ("add", 9, 5, (12,), FULL, ["scatter_pairwise"]),
        ("mul", 30, 200, (), FULL, ["scatter_pairwise"]),
        ("add", 50, 2000, (), FULL, ["scatter_atomics"]),
        ("add", 50, 2000, (12,), FULL, ["scatter_atomics"]),
        ("add", 3, 30011, (), FULL, ["scatter_bins"]),
        ("add", 300, 30011, (3,), FULL, ["scatter_bins"]),
        ("max", 70, 250, (), TINY, ["scatter_bins"]),
        ("mul", 100, 5003, (2,), TINY, ["scatter_bins", "column"]),
        ("add", 70001, 30011, (), FULL, ["scatter_cached"]),
        ("add", 3000, 5003, (4,), TINY, ["scatter_cached"]),
        ("add", 3000, 5003, (6,), TINY, ["scatter_cached"]),
        ("min", 3000, 5003, (), TINY, ["scatter_cached"]),
        ("add", 100, 20011, (16,), TINY, INVERTED),
        ("max", 5000, 900, (3, 5), TINY, INVERTED),
        ("add", 1000, 20011, (128,), FULL, INVERTED),
    ],
    ids=name_of,
)
def test_strategies(name, keys, count, row, target, kernels, donated):
    assert check_all_ids(name, keys, count, row, target=target, donate_argnums=donated) == kernels


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=name_of)
@pytest.mark.parametrize(("keys", "row"), [(20, ()), (1500, ()), (20, (9,))], ids=["bins", "cached", "inverted"])
def test_each_type(dtype, keys, row):
    name = list(UFUNCS)[(ALL_TYPES.index(dtype) + keys + len(row)) % 4]
    for each in {"add", name} - ({"add", "mul"} if dtype is np.bool_ else set()) or {"max"}:
        check_all_ids(each, keys, 1501, row, dtype)


@pytest.mark.parametrize("dtype", [bf16, np.float16], ids=name_of)
@pytest.mark.parametrize(
    ("keys", "count", "row", "target"),
    [(4, 256, (), FULL), (4, 4096, (), TINY), (2000, 4096, (), TINY), (90000, 4096, (), TINY), (4, 4096, (16,), TINY)],
    ids=["pairwise", "bins", "cached", "few of many keys", "inverted"],
)
def test_16_bit_sums_accumulate_in_f32(keys, count, row, target, dtype):
    x, ids = np.full((keys, *row), 2048, dtype), np.arange(count, dtype=np.int32) % 2
    inputs = x, ids, np.full((count, *row), 0.5, dtype)
    assert_same(*run(stablehlo(scatter_rows("scatter_add"), *inputs), *inputs, target=target), expected("add", *inputs))


@pytest.mark.parametrize("keys", [1, 1_000_000])
def test_a_hundred_million_values_in_one_bin(keys, monkeypatch):
    monkeypatch.setattr(DEVICE, "sanitizes", False, raising=False)  # Its log would be gigabytes.

    def function(values, ids):
        count = 10**8
        return jnp.zeros(keys, np.float32).at[jnp.tile(ids, count // 1000)].add(jnp.tile(values, count // 1000))[0]

    inputs = np.random.default_rng(0).uniform(0.4, 0.6, 1000).astype(np.float32), np.zeros(1000, np.int32)
    [total] = run(stablehlo(function, *inputs), *inputs)
    assert total == pytest.approx(inputs[0].sum(dtype=np.float64) * 10**5, rel=1e-4)


@pytest.mark.parametrize("cold", [0, 3000], ids=["from the start", "once the table is full"])
def test_frequent_keys_are_summed_apart_from_their_outputs(cold):
    """Added one at a time, ones would be lost on 2^24."""
    x, hot = np.full(1 << 17, 2**24, np.float32), np.int32([0, 1, 1024, 1 << 16])
    share = np.concatenate([2000 + np.arange(cold, dtype=np.int32), np.resize(hot, 16384 - cold)])
    inputs = x, np.tile(share, 2), np.ones(2 * len(share), np.float32)
    [got] = run(
        stablehlo(scatter_rows("scatter_add"), *inputs), *inputs, target=replace(TINY, shared_bytes_per_block=16384)
    )
    np.testing.assert_allclose(
        got[hot] - 2**24, (16384 - cold) / 2, rtol=0.05
    )  # A key misses a few times before it has a slot.


@pytest.mark.parametrize(("keys", "count"), [(20, 1501), (1500, 1501)], ids=["bins", "cached"])
@pytest.mark.parametrize("name", ["max", "min", "add"])
def test_nan_and_signed_zeros(name, keys, count):
    x, updates, ids = (
        np.full(keys, -0.0, np.float32),
        np.full(count, -0.0, np.float32),
        np.arange(count, dtype=np.int32) % 5,
    )
    x[[0, 7]], updates[6], updates[12] = -np.nan, np.nan, np.inf
    assert_same(
        *run(stablehlo(scatter_rows(f"scatter_{name}"), x, ids, updates), x, ids, updates, target=TINY),
        expected(name, x, ids, updates),
    )


@pytest.mark.parametrize(
    ("keys", "count", "row", "kernels"),
    [
        (50, 3000, (), ["scatter_stores"]),
        (50, 7, (64,), ["scatter_pairwise"]),
        (50, 3000, (64,), ["scatter_elect", "scatter_winners"]),
        (3000, 50, (5,), ["scatter_elect", "scatter_winners"]),
    ],
    ids=name_of,
)
def test_overwriting_leaves_one_whole_update(keys, count, row, kernels):
    x = np.full((keys, *row), -1, np.int32)
    updates = np.broadcast_to(np.arange(count, dtype=np.int32).reshape(-1, *[1] * len(row)), (count, *row))
    kinds = ids_of_every_kind(count, keys)
    executable = compile_checked(stablehlo(scatter_rows("scatter"), x, kinds[0], updates), TINY)
    assert strategy(executable) == kernels
    for ids in kinds:
        rows = np.asarray(executable(x, ids, updates)).reshape(keys, -1)
        assert (rows == rows[:, :1]).all()
        written = np.isin(np.arange(keys), ids)
        assert (rows[~written] == -1).all()
        assert (rows[written] >= 0).all()
        assert (ids[rows[written, 0]] == np.flatnonzero(written)).all()


@pytest.mark.parametrize(
    ("donated", "kernels"),
    [((), ["scatter_elect", "scatter_winners"]), ((0,), ["scatter_stores"])],
    ids=["copied", "in place"],
)
def test_unique_indices(donated, kernels):
    def function(x, ids, updates):
        return x.at[ids].multiply(updates, unique_indices=True)

    x, ids, updates = (
        random((300, 64)),
        np.random.default_rng(0).permutation(330)[:200].astype(np.int32),
        random((200, 64)),
    )
    executable = compile_checked(stablehlo(function, x, ids, updates, donate_argnums=donated), TINY)
    assert strategy(executable) == kernels
    assert_same(executable(x, ids, updates), expected("mul", x, ids, updates))


VARIADIC = """
!values = tensor<{keys}xf32>
!labels = tensor<{keys}xi64>
func.func @main(%a: !values, %b: !labels, %ids: tensor<{count}xi32>, %u: tensor<{count}xf32>, %v: tensor<{count}xi64>)
    -> (!values, !labels) {{
  %0:2 = "stablehlo.scatter"(%a, %b, %ids, %u, %v) ({{
  ^bb0(%old: tensor<f32>, %old_label: tensor<i64>, %new: tensor<f32>, %new_label: tensor<i64>):
    {body}
  }}) {{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
        index_vector_dim = 1>}}
    : (!values, !labels, tensor<{count}xi32>, tensor<{count}xf32>, tensor<{count}xi64>) -> (!values, !labels)
  return %0#0, %0#1 : !values, !labels
}}"""
ARGMAX = """%wins = stablehlo.compare GT, %new, %old : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %value = stablehlo.select %wins, %new, %old : tensor<i1>, tensor<f32>
    %label = stablehlo.select %wins, %new_label, %old_label : tensor<i1>, tensor<i64>
    stablehlo.return %value, %label : tensor<f32>, tensor<i64>"""
SEPARATE = """%value = stablehlo.maximum %old, %new : tensor<f32>
    %label = stablehlo.add %old_label, %new_label : tensor<i64>
    stablehlo.return %value, %label : tensor<f32>, tensor<i64>"""


@pytest.mark.parametrize("keys", [40, 2000])
@pytest.mark.parametrize(
    "body",
    [ARGMAX, SEPARATE, "stablehlo.return %new, %new_label : tensor<f32>, tensor<i64>"],
    ids=["argmax", "separate", "overwrite"],
)
def test_variadic_scatters_update_their_arrays_together(body, keys):
    count = 3001
    executable = compile_checked(VARIADIC.format(keys=keys, count=count, body=body), TINY)
    assert ("scatter_chunks" in emitters(executable)) == (body == ARGMAX)
    start, no_label = np.full(keys, -np.inf, np.float32), np.full(keys, -1)
    values, labels = random(count), np.arange(count)
    for ids in ids_of_every_kind(count, keys):
        got, got_labels = results_of(executable, start, no_label, ids, values, labels)
        if body in (ARGMAX, SEPARATE):
            assert_same(got, expected("max", start, ids, values))
        if body == SEPARATE:
            assert_same(got_labels, expected("add", no_label, ids, labels))
        else:
            assert_same(got, np.where(got_labels < 0, start, values[got_labels]))
            assert_same(got_labels >= 0, np.isin(np.arange(keys), ids))


@pytest.mark.parametrize("keys", [20, 5000])
def test_an_overwritten_column_comes_from_one_update(keys):
    function = jax.vmap(lambda x, ids, updates: x.at[:, ids].set(updates))
    ids, updates = random((2, 900), np.int32) % 20, np.tile(np.arange(900, dtype=np.int32), (2, 6, 1))
    inputs = np.full((2, 6, keys), -1, np.int32), ids, updates
    executable = compile_checked(stablehlo(function, *inputs), TINY)
    assert strategy(executable) == ["scatter_elect", "scatter_winners"]
    got = np.asarray(executable(*inputs))
    assert (got == got[:, :1]).all()
    assert (np.take_along_axis(ids, got[:, 0, :20], 1) == np.arange(20)).all()


@pytest.mark.parametrize("count", [6, 600])
def test_a_combiner_may_loop_and_branch(count):
    def step(value):
        halved = lax.while_loop(lambda each: each % 2 == 0, lambda each: each // 2, value)
        return lax.switch(halved % 4 - 1, [lambda: halved * 3 + 1, lambda: halved, lambda: halved + 5])

    def function(x, ids):
        return x.at[ids].apply(step)

    def reference(x, ids):
        x = x.copy()
        for row in ids:
            odd = x[row] // (x[row] & -x[row])
            x[row] = np.where(odd % 4 == 1, odd * 3 + 1, odd + 5)
        return x

    inputs = small_integers((9, 4), np.int32) * 1001, random(count, np.int32) % 9
    check(function, *inputs, target=TINY, reference=reference)


def test_a_combiner_that_is_not_associative_sees_each_update_by_itself():
    def function(x, ids):
        return x.at[ids].apply(lambda value: value * 3 + 1)

    x, ids = random(20, np.uint32), np.minimum(np.arange(1000, dtype=np.int32), 19)
    executable = compile_checked(stablehlo(function, x, ids), TINY)
    assert [each for each in emitters(executable) if each != "loop"] == INVERTED
    assert_same(executable(x, ids), jax.jit(function)(x, ids))


@pytest.mark.parametrize(
    ("batches", "count", "kernels"), [(6, 701, ["scatter_bins"]), (300, 20, ["scatter_atomics"])], ids=name_of
)
@pytest.mark.parametrize("shares_ids", [True, False])
def test_batches(batches, count, kernels, shares_ids):
    function = jax.vmap(lambda values, ids: jax.ops.segment_sum(values, ids, 77), (0, None if shares_ids else 0))
    inputs = small_integers((batches, count)), random(count if shares_ids else (batches, count), np.int32) % 80
    executable = compile_checked(stablehlo(function, *inputs), TINY)
    assert strategy(executable) == kernels
    assert_same(executable(*inputs), function(*inputs))


def test_indices_and_updates_fuse_into_the_scatter():
    def function(x, table):
        cell = (x * 20).astype(np.int32)
        return jax.ops.segment_sum(table[cell] * 2, cell + 1, 30)

    inputs = abs(random(5000)) % 1, small_integers(20)
    executable = compile_checked(stablehlo(function, *inputs), TINY)
    assert (emitters(executable), len(executable.thunks)) == (["scatter_bins"], 1)
    assert_same(executable(*inputs), function(*inputs))


def test_a_false_claim_that_indices_are_sorted_changes_nothing():
    inputs = small_integers(5000), random(5000, np.int32) % 2000
    function = jax.jit(lambda values, ids: jax.ops.segment_sum(values, ids, 2000, indices_are_sorted=True))
    assert_same(
        *run(stablehlo(function, *inputs), *inputs, target=TINY),
        np.bincount(inputs[1], inputs[0], 2000).astype(np.float32),
    )


def test_a_compare_and_swap_that_loses_tries_again():
    def build(kernel, data):
        address = kernel.thread % 2
        retry_until_swapped("add", data, address, kernel.value(kernel.thread + 1), guess=kernel.value(-7))

    assert run_kernel(build, 2).tolist() == [256, 272]


@pytest.mark.parametrize(("arch", "instruction"), [("sm_90", "red.global.add.v4.f32"), ("sm_80", "red.global.add.f32")])
def test_rows_use_vector_atomics_where_there_are_any(arch, instruction):
    inputs = abstract((512, 16)), abstract((4096,), np.int32), abstract((4096, 16))
    assert instruction in for_gpu(scatter_rows("scatter_add"), *inputs, target=DeviceDescription.for_arch(arch)).ptx


@pytest.mark.parametrize(
    ("name", "keys", "count", "row", "dtype"),
    [
        ("add", 100, 50_000_000, (), np.int32),
        ("add", 40_000, 30_000_000, (), np.float32),
        ("add", 3_000_000, 30_000_000, (3,), np.float32),
        ("mul", 5000, 20_000_000, (), np.float32),
        ("max", 3_000_000, 30_000_000, (), np.uint8),
        ("add", 30_000, 500_000, (512,), bf16),
        ("add", 3_000_000_000, 2_500_000_000, (), np.uint8),
    ],
    ids=name_of,
)
def test_full_size_kernels_do_not_spill(name, keys, count, row, dtype):
    inputs = (
        abstract((keys, *row), dtype),
        abstract((count,), np.int64 if keys > 2**31 else np.int32),
        abstract((count, *row), dtype),
    )
    compiled = for_gpu(scatter_rows(f"scatter_{name}"), *inputs)
    assert not any(each.stack_bytes for each in compiled.resources.values())
    assert "fence" not in compiled.ptx


@pytest.mark.parametrize(("width", "dtype"), [(64, np.float32), (37, np.int64)], ids=name_of)
@pytest.mark.parametrize("is_true", [True, False])
def test_rows_that_are_said_to_be_sorted(width, dtype, is_true):
    ids = np.random.default_rng(0).integers(-5, 60, 3001, np.int32)
    values, ids = small_integers((3001, width), dtype), np.sort(ids) if is_true else ids
    executable = check(
        lambda v, i: jax.ops.segment_sum(v, i, 50, indices_are_sorted=True),
        values,
        ids,
        target=TINY,
        reference=lambda v, i: jax.ops.segment_sum(v, i, 50),
    )
    assert emitters(executable) == ["scatter_sorted"]


def test_a_combiner_that_skips_nans_loses_no_update_after_one():
    text = """func.func @main(%x: tensor<1xf32>, %i: tensor<512x1xi32>, %u: tensor<512xf32>) -> tensor<1xf32> {
      %r = "stablehlo.scatter"(%x, %i, %u) ({
      ^bb0(%old: tensor<f32>, %new: tensor<f32>):
        %grows = stablehlo.compare GT, %new, %old : (tensor<f32>, tensor<f32>) -> tensor<i1>
        %kept = stablehlo.select %grows, %new, %old : tensor<i1>, tensor<f32>
        stablehlo.return %kept : tensor<f32>
      }) {scatter_dimension_numbers = #stablehlo.scatter<
        inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
      } : (tensor<1xf32>, tensor<512x1xi32>, tensor<512xf32>) -> tensor<1xf32>
      return %r : tensor<1xf32>
    }"""
    updates = np.where(np.arange(512) == 100, 7, np.nan).astype(np.float32)
    executable = compile_checked(text, TINY)
    assert "scatter_chunks" in emitters(executable)
    for old, new in (0, 7), (9, 9), (np.nan, np.nan):
        assert_same(executable(np.float32([old]), np.zeros((512, 1), np.int32), updates), np.float32([new]))

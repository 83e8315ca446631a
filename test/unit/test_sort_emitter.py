import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import FULL, TINY, abstract, assert_same, bf16, check, emitters, for_gpu, name_of, random, run

from hlokit import toolkit


def with_ties(shape, dtype=np.float32, seed=0):
    values = np.round(random(shape, np.float32, seed) * 8).astype(dtype)
    if np.dtype(dtype).kind not in "biu":
        for step, special in enumerate([np.nan, -0.0, 0.0, np.inf, -np.inf]):
            values.reshape(-1)[step::37] = special
    return values


@pytest.mark.parametrize(
    ("shape", "axis", "target"),
    [
        ((2,), 0, FULL), ((300, 5), 1, FULL), ((9, 512), 1, FULL), ((1000,), 0, FULL), ((20_011,), 0, FULL),
        ((3, 1793), 1, TINY), ((449,), 0, TINY), ((40, 17), 1, TINY), ((100, 13), 0, FULL), ((2, 900, 3), 1, TINY),
    ],
    ids=name_of,
)  # fmt: skip
def test_sorts_are_stable(shape, axis, target):
    check(
        lambda x: lax.sort_key_val(x, lax.broadcasted_iota(np.int32, shape, axis), axis),
        with_ties(shape),
        target=target,
    )


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int64, bf16, np.float64], ids=name_of)
def test_each_type(dtype):
    check(lambda x: jnp.sort(x, descending=True), with_ties((3, 700), dtype), target=TINY)


def test_several_keys_and_a_wide_payload():
    arrays = with_ties((2, 1500)), with_ties((2, 1500), np.int8, 1), random((2, 1500), np.float64), random((2, 1500))
    check(lambda *each: lax.sort(each, num_keys=2), *arrays, target=TINY)


def test_short_rows_take_one_kernel_with_their_producers_and_consumers():
    assert emitters(check(lambda x: jnp.sort(x * 2) + x, with_ties((50, 300)))) == ["sort"]


def sort_by(body, dtype, size):
    return f"""
    func.func @main(%x: tensor<{size}x{dtype}>) -> tensor<{size}x{dtype}> {{
      %r = "stablehlo.sort"(%x) ({{
      ^bb0(%a: tensor<{dtype}>, %b: tensor<{dtype}>):
        {body}
        stablehlo.return %c : tensor<i1>
      }}) {{dimension = -1 : i64}} : (tensor<{size}x{dtype}>) -> tensor<{size}x{dtype}>
      return %r : tensor<{size}x{dtype}>
    }}"""


@pytest.mark.parametrize("direction", ["LT", "GE"])
def test_a_bare_float_comparison_loses_no_element_to_nans(direction):
    x, sign = with_ties(2000), 1 if direction == "LT" else -1
    body = f"%c = stablehlo.compare {direction}, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>"
    np.testing.assert_array_equal(*run(sort_by(body, "f32", 2000), x, target=TINY), sign * np.sort(sign * x))


def test_a_comparator_that_is_no_order_stays_in_bounds():
    x = random(3000, np.int32)
    body = """%p = stablehlo.xor %a, %b : tensor<i32>
        %c = stablehlo.compare LT, %p, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>"""
    assert np.isin(*run(sort_by(body, "i32", 3000), x, target=TINY), x).all()


@pytest.mark.parametrize(
    ("shape", "k", "dtype"),
    [
        ((5, 3001), 8, np.float32), ((40_000,), 1, bf16), ((2, 3, 900), 20, np.int16), ((7, 30), 30, np.float64),
        ((3, 1000), 3, np.bool_), ((4, 9), 0, np.float32), ((2, 5000), 600, np.uint8),
        ((70, 64), 2, np.float32), ((33, 17), 4, np.float16), ((9, 8), 2, np.int32), ((3, 500), 8, np.int64),
    ],
    ids=name_of,
)  # fmt: skip
def test_top_k_gives_ties_to_the_first(shape, k, dtype):
    check(lambda x: lax.top_k(x, k), with_ties(shape, dtype))


def test_top_k_of_equal_elements_never_picks_padding():
    check(lambda x: lax.top_k(x, 5), np.full((2, 1001), -128, np.int8))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint16, np.uint32], ids=name_of)
@pytest.mark.parametrize("length", [40, 40_001])
def test_picked_keys_keep_all_their_bits(dtype, length):
    x = np.full((2, length), np.iinfo(dtype).min, dtype)
    x[1, [3, -1, 20]] = np.iinfo(dtype).max - np.array([0, 0, 1], dtype)
    check(lambda x: lax.top_k(x, 5), x)


def test_a_router_reads_its_scores_once_and_sorts_nothing():
    compiled = for_gpu(lambda x: lax.top_k(jax.nn.softmax(x), 4), abstract((90_000, 64)))
    assert emitters(compiled) == ["chain", "loop"]


@pytest.mark.parametrize("k", [8, 9])
def test_top_k_sorts_only_a_small_part(k):
    compiled = for_gpu(lambda x: lax.top_k(x, k), abstract((1000, 50_000)))
    scratch = [each.nbytes for thunk in compiled.thunks for each in thunk.arguments if "temporary" in each.name]
    assert max(scratch) < 4 * 1000 * 50_000 // 32
    assert "sort_merge" not in emitters(compiled)
    assert not any(each.stack_bytes for each in compiled.resources.values())


@pytest.mark.parametrize(
    ("comparison", "x"),
    [("GT, %b, %a", [2, np.nan, 1]), ("LT, %zero, %gap", [np.inf, 0, np.inf, -np.inf, -0.0, 1, -np.inf])],
)
def test_other_ways_to_write_less_than(comparison, x):
    body = f"""%zero = stablehlo.constant dense<0.0> : tensor<f32>
        %gap = stablehlo.subtract %b, %a : tensor<f32>
        %c = stablehlo.compare {comparison} : (tensor<f32>, tensor<f32>) -> tensor<i1>"""
    x = np.float32(x)
    text = sort_by(body, "f32", len(x))
    assert_same(*run(text, x), np.sort(x, kind="stable"))
    assert ("bitcast" in str(toolkit.lower(text, "mhlo"))) == ("%a" in comparison)

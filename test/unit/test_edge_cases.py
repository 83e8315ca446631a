"""Programs at the edges of what the emitters and their analyses take."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import TINY, assert_same, check, emitters, kernels_in, random, read_with, run, stablehlo

from hlokit.lowering.mhlo.inline import Inline
from hlokit.lowering.mhlo.sliding_expanders import SelectAndScatterExpander
from hlokit.lowering.pass_manager import run_passes


@pytest.mark.parametrize("shape", [(2,), (3, 5), (4, 4)], ids=str)
def test_a_small_batch_of_loops_shares_no_counter(shape):
    def steps(count, x):
        return lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] * 3 + 1), (np.int32(0), x))

    counts = np.arange(shape[0], dtype=np.int32) * 2 + 1
    assert emitters(check(jax.vmap(steps), counts, random(shape, np.int32))) == ["lanes"]


@pytest.mark.parametrize("is_outer_product", [False, True])
def test_an_update_beside_a_reduce_of_other_arrays_is_applied_once(is_outer_product):
    def steps(x, v, w):
        def step(_, state):
            term = state[1][:, None] ^ (w[0] if is_outer_product else jnp.repeat(w, 2, 0).T)
            return state[0] + term, term.max(1)

        return lax.fori_loop(0, 3, step, (x, v))

    w = random((1, 70) if is_outer_product else (35, 77), np.int32)
    executable = check(steps, random((77, 70), np.int32), random(77, np.int32, 1), w)
    is_by_columns = any(kernel.name.startswith("column") for kernel in kernels_in(executable.thunks[-1].body))
    assert is_by_columns != is_outer_product


def test_a_lane_does_not_unroll_what_all_the_others_compute():
    def normalised(w, x):
        return lax.map(lambda row: (y := w @ row) - y.sum(dtype=y.dtype), x)

    assert "lanes" not in emitters(check(normalised, random((300, 200), np.int32), random((3, 200), np.int32, 1)))


def test_the_gradient_of_global_pooling_looks_at_one_window():
    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 24, 2), (1, 1, 1), ((0, 0), (1, 0), (0, 0))).sum()

    x = random((3, 23, 9))
    check(jax.grad(pooled), x)
    module = read_with(stablehlo(jax.grad(pooled), x), {})
    run_passes(module, [Inline(), SelectAndScatterExpander()])
    assert "3x24x9x1x1x2xf32" in str(module)


def test_scatters_that_read_their_indices_differently_stay_apart():
    def scatter(name, updates, vector_dim):
        return f"""
          %{name}_ones = stablehlo.constant dense<1> : tensor<{updates}xi32>
          %{name} = "stablehlo.scatter"(%zeros, %ids, %{name}_ones) ({{
            ^bb0(%x: tensor<i32>, %y: tensor<i32>):
              %sum = stablehlo.add %x, %y : tensor<i32>
              stablehlo.return %sum : tensor<i32>
          }}) {{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
                scatter_dims_to_operand_dims = [0], index_vector_dim = {vector_dim}>}}
            : (tensor<3xi32>, tensor<9x1xi32>, tensor<{updates}xi32>) -> tensor<3xi32>"""

    source = f"""func.func @main(%ids: tensor<9x1xi32>) -> (tensor<3xi32>, tensor<3xi32>) {{
          %zeros = stablehlo.constant dense<0> : tensor<3xi32>
          {scatter("a", "9", 1)} {scatter("b", "9x1", 2)}
          return %a, %b : tensor<3xi32>, tensor<3xi32>
        }}"""
    for counts in run(source, np.arange(9, dtype=np.int32).reshape(9, 1) // 4):
        assert_same(counts, np.int32([4, 4, 1]))


def test_small_slabs_with_gaps_do_not_each_get_a_block():
    executable = check(lambda x: x[:, :, :3].max(1), random((500, 6, 4)), target=TINY)
    assert emitters(executable) == ["loop"]


def test_a_misaligned_load_from_shared_memory_stays_off_its_padding():
    def pairs(x):
        return x.transpose(0, 2, 1)

    assert emitters(check(pairs, random((32, 8, 2)))) == ["transpose"]


def test_a_reduce_that_is_the_same_in_each_iteration_runs_before_the_loop():
    def steps(x, limits):
        return lax.while_loop(lambda s: s[0] < limits.max(), lambda s: (s[0] + 1, s[1] * 3), (np.int32(0), x))[1]

    executable = check(steps, random(511, np.int32), np.arange(1000, dtype=np.int32) % 5)
    assert emitters(executable) == ["row", "lanes"]


@pytest.mark.parametrize("own", [lambda x: lax.cummax(x, 1), jnp.sort, lambda x: x.sum(1, x.dtype)[None]])
@pytest.mark.parametrize(
    "widen", [lambda x: jnp.pad(x, ((1, 1), (0, 0))), lambda x: jnp.concatenate([x, jnp.ones_like(x)])]
)
def test_an_op_with_its_own_emitter_under_a_condition_along_a_dimension_of_one(own, widen):
    check(lambda x: widen(own(x)).max(0), random((1, 128), np.int32))


@pytest.mark.parametrize(
    "make",
    [lambda x: x[:, :7].sum(1, x.dtype)[:, None], lambda x: jnp.take_along_axis(x, x & 255, 1, mode="clip")],
    ids=["sum", "gather"],
)
def test_an_update_that_says_where_it_goes(make):
    def function(base, x):
        update = make(x)
        return lax.dynamic_update_slice(base, update, (update[5, 0] & 7, np.int32(0)))

    x = random((300, 400), np.int32)
    check(function, random((310, jax.eval_shape(make, x).shape[1]), np.int32, 1), x)


@pytest.mark.parametrize(
    "inner", [lambda x: jnp.pad(x[:20], ((0, 20), (0, 0))), lambda x: jnp.stack([x, x * x], 2).sum(2, x.dtype)]
)
def test_one_column_of_what_needs_the_totals_of_several(inner):
    def function(x):
        column = (inner(x - x.max(0, keepdims=True)) ** 2)[:, :1]
        return jnp.pad(column, ((0, 0), (0, 3))).sum(0, x.dtype)

    check(function, random((40, 4), np.int32))

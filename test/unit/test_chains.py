import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ops import segment_sum
from support import (
    FULL,
    TINY,
    abstract,
    assert_close,
    bf16,
    check,
    emitters,
    for_gpu,
    kernels_in,
    name_of,
    random,
    small_integers,
    times_read,
    traffic,
)

import hlokit


def two_stages(x, axis):
    centered = x - x.max(axis, keepdims=True)
    total = (centered * centered).sum(axis, x.dtype, keepdims=True)
    return centered * total + centered.argmin(axis, keepdims=True).astype(x.dtype) if np.ndim(
        axis
    ) == 0 else centered * total, total


def norm_gradient(x, scale, dy):
    centered, d = x - x.sum(-1, x.dtype, keepdims=True), dy * scale
    dx = d - d.sum(-1, x.dtype, keepdims=True) - centered * (d * centered).sum(-1, x.dtype, keepdims=True)
    return dx, (dy * centered).sum((0, 1), x.dtype), dy.sum((0, 1), x.dtype) - scale


def layer_norm(x, scale):
    wide = x.astype(np.float32)
    return ((wide - wide.mean(-1, keepdims=True)) * lax.rsqrt(wide.var(-1, keepdims=True) + 1e-5) * scale).astype(
        x.dtype
    )


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def k_means_step(points, centers):
    nearest = ((points[:, None] - centers) ** 2).sum(-1).argmin(1)
    return segment_sum(points, nearest, len(centers)), segment_sum(points[:, 0] * 0 + 1, nearest, len(centers))


@pytest.mark.parametrize(
    ("shape", "axis", "target"),
    [
        ((300, 10), 1, FULL), ((37, 1000), 1, FULL), ((50, 333), 1, FULL), ((777,), 0, FULL), ((4, 3001), 1, FULL),
        ((9, 1100), 1, TINY), ((5, 901), 1, TINY), ((6, 5003), 1, TINY), ((12, 1000), 0, FULL), ((500, 70), 0, FULL),
        ((3, 100, 3), 1, FULL), ((3, 301, 2), 1, TINY), ((3000, 24), 0, TINY), ((4, 9, 6, 8), (1, 3), FULL),
    ],
    ids=name_of,
)  # fmt: skip
def test_lines_along_any_axis_take_one_kernel(shape, axis, target):
    assert emitters(check(lambda x: two_stages(x, axis), random(shape, np.int32), target=target)) == ["chain"]


@pytest.mark.parametrize(
    ("shape", "target"), [((7, 33, 200), FULL), ((3, 50, 63), TINY), ((2, 900, 16), TINY)], ids=name_of
)
def test_column_sums_come_out_of_the_same_pass(shape, target):
    inputs = random(shape, np.int32), random(shape[-1], np.int32, 1), random(shape, np.int32, 2)
    assert emitters(check(norm_gradient, *inputs, target=target))[:2] == ["chain", "column"]


def test_a_piece_of_a_concatenate_is_read_only_where_it_is():
    check(lambda x: two_stages(jnp.concatenate([x, x + 1, -x]), 0), random((4, 16), np.int32))


def test_a_few_long_rows_are_left_to_many_blocks():
    assert "chain" not in emitters(for_gpu(jax.nn.softmax, abstract((2, 1 << 22))))


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("shape", [(901, 70), (9, 9001)], ids=name_of)
def test_an_output_is_stored_on_the_way_through_a_reduce(shape, axis):
    def steps(x, y):
        def step(_, state):
            return (new := state[0] * 3 + y), state[1] + (new * new).sum(axis, x.dtype)

        return lax.fori_loop(0, 2, step, (x, jnp.zeros_like(x.sum(axis, x.dtype))))

    x, y = random(shape, np.int32), random(shape, np.int32, 1)
    check(steps, x, y, target=TINY)
    assert times_read(traffic(lambda x: (x + 1, x.sum(axis)), x), 0, x) < 1.5


def test_a_chain_updates_the_state_of_a_loop_in_place():
    executable = check(
        lambda x: lax.fori_loop(0, 3, lambda _, x: two_stages(x, 1)[0], x + 1), random((37, 1000), np.int32)
    )
    assert "copy" not in str(executable.thunks[-1])


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (jax.nn.softmax, [(200, 3000)]),
        (jax.nn.softmax, [(140, 40_001)]),
        (lambda x: jax.nn.softmax(x, 0), [(600, 2048)]),
        (layer_norm, [(900, 768), (768,)]),
        (lambda x, s, dy: jax.vjp(layer_norm, x, s)[1](dy), [(4, 300, 768), (768,), (4, 300, 768)]),
        (lambda x: (x.mean((0, 2)), x.var((0, 2))), [(64, 8, 2000)]),
        (lambda x: (x.sum(0), x.max(0), x.argmin(0)), [(3000, 512)]),
        (k_means_step, [(80_000, 8), (20, 8)]),
    ],
    ids=["softmax", "long", "columns", "norm", "norm gradient", "moments", "siblings", "k-means"],
)
def test_the_large_input_is_read_once(function, shapes):
    inputs = [small_integers(shape, seed=seed) for seed, shape in enumerate(shapes)]
    check(
        function,
        *inputs,
        compare=lambda got, want: np.testing.assert_allclose(got, want, 1e-4, 1e-4 * np.abs(want).mean()),
    )
    assert times_read(traffic(function, *inputs), 0, inputs[0]) < 1.02


def test_cross_entropy_and_its_gradient_need_no_scatter():
    inputs = random((150, 5000)), np.arange(-10, 140, dtype=np.int32) * 7
    executable = check(jax.value_and_grad(cross_entropy), *inputs, compare=assert_close)
    assert emitters(executable) == ["chain", "row"]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_one_pass_variance_survives_a_large_mean(axis):
    x = random((8, 1 << 15)) + np.float32([3000, 3000, 0, 0, 0, 0, 2.0**100, 0])[:, None]
    x[2, 7], x[3, 7], x[4, 0], x[5, 0], x[7, :2] = np.inf, np.nan, np.inf, 1e6, (3e38, -3e38)
    x = np.moveaxis(x, 1, axis).copy()
    with np.errstate(invalid="ignore", over="ignore"):
        want = x.astype(float).var(axis).astype(np.float32)
    check(lambda x: x.var(axis), x, target=TINY, compare=lambda got, _: np.testing.assert_allclose(got, want, 1e-4))


def test_the_first_element_of_a_line_does_not_choose_the_emitter():
    assert emitters(for_gpu(lambda x: x.var((0, 2, 3)), abstract((64, 200, 56, 56))))[0] == "row"


def test_a_one_pass_variance_is_that_about_the_programs_own_mean():
    x = random((8192, 16)) + np.float32(1e7)
    mean, variance = map(np.asarray, hlokit.jit(lambda x: (x.mean(0), x.var(0)), target=TINY)(x))
    np.testing.assert_allclose(variance, ((x.astype(float) - mean) ** 2).mean(0), 1e-5)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("function", [jax.nn.logsumexp, jax.nn.softmax, jax.nn.log_softmax], ids=name_of)
def test_one_pass_exponentials_keep_infinities_and_nans(function, axis):
    x = random((8, 5000)) + np.float32([0, 900, -900, 0, 0, 0, 0, 0])[:, None]
    x[3], x[4, :-1], x[5, [7, 4000]], x[6, 7], x[7] = -np.inf, -np.inf, np.inf, np.nan, np.linspace(-3, 3, 5000)
    check(lambda x: function(x, axis), np.moveaxis(x, 1, axis).copy(), target=TINY, compare=assert_close)


def test_a_long_log_sum_exp_reads_its_input_once():
    x = random((3, 70_000))
    assert times_read(traffic(lambda x: jax.nn.logsumexp(x, 1), x), 0, x) < 1.02


def test_exponentials_of_another_line_wait_for_its_maximum():
    x = random((1100, 1100))
    check(lambda x: jnp.exp(x - x.max(1)).sum(1), x, target=TINY, compare=assert_close)


def logistic_loss(weights, x, labels):
    return jnp.logaddexp(0, -labels * (x @ weights)).mean()


def focal_loss(logits, labels):
    picked = jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)
    return ((1 - jnp.exp(picked)) ** 2 * picked).mean()


@pytest.mark.parametrize(
    ("function", "inputs", "most"),
    [
        (lambda x, v: x.T @ (x @ v), [abstract((30_000, 2048)), abstract((2048,))], 1),
        (
            lambda x, w, y: jax.value_and_grad(logistic_loss)(w, x, y),
            [abstract((200_000, 256)), abstract((256,)), abstract((200_000,))],
            1,
        ),
        # The second only picks each row's label.
        (jax.value_and_grad(focal_loss), [abstract((30_000, 1000)), abstract((30_000,), np.int32)], 2),
        (lambda x: jnp.nanvar(x, 0), [abstract((1_000_000, 48))], 2),
    ],
    ids=["normal equations", "logistic regression", "focal loss", "mask"],
)
def test_few_kernels_read_the_large_input_and_none_stores_its_like(function, inputs, most):
    slices = [each for kernel in kernels_in(for_gpu(function, *inputs).thunks) for each in kernel.arguments]
    assert sum(each.name == "parameter 0" for each in slices) == most
    assert all(each.nbytes < inputs[0].size // 2 for each in slices if "temporary" in each.name)
    small = [random(np.minimum(x.shape, 90)).astype(x.dtype) for x in inputs]
    check(function, *small, target=TINY, compare=assert_close)


def test_many_sums_of_one_long_line_read_it_together():
    def counts(x):
        return (x[:, None] == jnp.arange(40, dtype=x.dtype)).sum(0, np.int32)

    x = small_integers(90_000, np.int32)
    check(counts, x)
    assert times_read(traffic(counts, x), 0, x) < 1.1


def test_the_components_of_a_force_share_their_distance():
    def forces(p):
        d = p[None] - p[:, None]
        return (d * (((d * d).sum(-1) + 0.5) ** -1.5)[..., None]).sum(1)

    check(forces, random((200, 3)), compare=assert_close)
    assert emitters(for_gpu(forces, abstract((9000, 3))))[0] == "row"


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (jax.nn.softmax, [(9000, 32_768)]),
        (lambda x: jax.nn.softmax(x, 0), [(2048, 9000)]),
        (layer_norm, [(9000, 4096), (4096,)]),
        (lambda x, dy: jax.vjp(lambda x: layer_norm(x, 2), x)[1](dy), [(9000, 32_768)] * 2),
        (lambda x, s, dy: jax.vjp(layer_norm, x, s)[1](dy), [(9000, 4096), (4096,), (9000, 4096)]),
    ],
)
@pytest.mark.parametrize("dtype", [bf16, np.float32], ids=name_of)
def test_nothing_spills(function, shapes, dtype):
    compiled = for_gpu(function, *(abstract(shape, dtype) for shape in shapes))
    assert emitters(compiled)[0] == "chain"
    assert not any(each.stack_bytes for each in compiled.resources.values())


@pytest.mark.parametrize("classes", [32_000, 32_768])
def test_a_row_in_shared_memory_is_not_kept_in_registers_too(classes):
    gradient = jax.value_and_grad(lambda logits, labels: cross_entropy(logits.astype(np.float32), labels))
    compiled = for_gpu(gradient, abstract((900, classes), bf16), abstract((900,), np.int32))
    assert not any(each.stack_bytes for each in compiled.resources.values())


def test_a_long_chain_of_stencils_stays_linear_in_size():
    def smooth(x, count):
        for _ in range(count):
            x = x[:-2] + x[1:-1] + x[2:]
        return x

    short, long = (len(for_gpu(lambda x, n=count: smooth(x, n), abstract((1 << 20,))).ptx) for count in (12, 48))
    assert long < 6 * short

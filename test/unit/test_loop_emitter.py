import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import ONE_OF_EACH_WIDTH, TINY, assert_close, check, emitters, name_of, random

EACH_WIDTH = pytest.mark.parametrize("dtype", [np.bool_, *ONE_OF_EACH_WIDTH], ids=name_of)


@EACH_WIDTH
@pytest.mark.parametrize("size", [1, 3, 17, 4099])
def test_odd_sizes(dtype, size):
    executable = check(jnp.maximum, random(size, dtype), random(size, dtype, 1), target=TINY)
    assert emitters(executable) == ["loop"]


@EACH_WIDTH
def test_odd_offsets(dtype):
    check(lambda x: [x[start : start + 1000] for start in (1, 2, 3, 7, 15, 31)], random(1031, dtype))


@EACH_WIDTH
@pytest.mark.parametrize("width", [9, 1027])
def test_rows_that_are_aligned_differently_in_input_and_output(dtype, width):
    check(lambda x: jnp.maximum(x[1:, 2:], x[:-1, :-2]), random((19, width + 2), dtype), target=TINY)


@EACH_WIDTH
def test_reversed_and_strided(dtype):
    check(
        lambda x: (x[::-1, ::-1], lax.slice(x, (0, 1), (7, 1099), (2, 3)), lax.slice(x, (0, 0), (7, 1100), (1, 2))),
        random((7, 1100), dtype),
    )


@pytest.mark.parametrize("widths", [(64, 64), (1, 1, 1), (5, 0, 3), (1001, 302, 777), (3,) * 40])
@pytest.mark.parametrize("axis", [0, 1])
def test_concatenate(widths, axis):
    pieces = [random((width, 6) if axis == 0 else (6, width), seed=seed) for seed, width in enumerate(widths)]
    check(lambda *each: jnp.concatenate(each, axis), *pieces)


@pytest.mark.parametrize("edges", [(1, 1, 0), (4, 8, 0), (-3, 2, 0), (2, -5, 2), (-700, 700, 0)])
def test_pad(edges):
    check(lambda x, value: lax.pad(x, value, [(1, 0, 1), edges]), random((5, 600)), np.float32(7))


def test_broadcasts_and_iota():
    def function(row, column, scalar):
        return row * 2 + column[:, None] + scalar + lax.broadcasted_iota(np.int32, (33, 301), 1)

    check(function, random(301, np.int32), random(33, np.int32), np.int32(5))


def test_pieces_that_share_their_inputs():
    def rotate(x, factor):
        return jnp.concatenate([x[:, :24] * factor - x[:, 24:], x[:, 24:] * factor + x[:, :24]], 1)

    check(rotate, random((9, 48), np.int16), random(24, np.int16))


def test_several_outputs_come_from_one_kernel():
    def step(weights, gradient, momentum):
        momentum = 0.9 * momentum + gradient
        return weights - 0.1 * momentum, momentum, momentum > 0

    executable = check(step, *(random(1000, seed=seed) for seed in range(3)), compare=assert_close)
    assert emitters(executable).count("loop") <= 2
    assert len(check(lambda *each: step(*each)[:2], *[random(1000)] * 3, compare=assert_close).thunks) == 1


def test_empty_arrays():
    def function(empty, x):
        return empty + 1, empty.T, empty.sum(0), empty.max(1), jnp.pad(empty, 1), jnp.concatenate([empty, x]), x[:0]

    check(function, random((0, 3)), random((2, 3)))


@pytest.mark.parametrize("dtype", [np.bool_, np.uint16, *ONE_OF_EACH_WIDTH], ids=name_of)
@pytest.mark.parametrize("size", [3, 101])
def test_constants(dtype, size):
    table = random(size, dtype, 1)
    check(lambda x: (jnp.maximum(x, table), jnp.asarray(table), jnp.full(size, table[0])), random(size, dtype))


def test_a_long_chain_of_ops():
    def chain(x):
        for step in range(700):
            x = x * 3 + step
        return x

    assert len(check(chain, random(64, np.int32), reference=chain).thunks) <= 8


def test_a_chain_of_stencils_does_not_blow_up():
    def smooth(x, xp=jnp):
        for _ in range(12):
            x = x + xp.pad(x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2], 1)
        return x

    assert 2 <= len(check(smooth, random((20, 24), np.int32), reference=lambda x: smooth(x, np)).thunks) <= 12

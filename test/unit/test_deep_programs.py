"""Long chains of one kind of step, whose code, indices or work would explode if they were one kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, emitters, random

import hlokit
from hlokit import toolkit

X, W, PICKS = random((5, 8), np.int32), random((8, 8), np.int32, 1) | 1, np.int32([[0], [1], [1], [0], [1]])
ORDER = np.random.default_rng(0).permutation(40).astype(np.int32)


def repeated(step, count, x, *others, numpy=jnp):
    for _ in range(count):
        x = step(numpy, x, *others)
    return x


def pool(numpy, x):
    return x.reshape(len(x) // 2, 2, -1, 2).max((1, 3))


def pick(numpy, x, picks):
    return numpy.take_along_axis(numpy.concatenate([x * 3, x + 1], 1), picks, 1)


def chase(numpy, x, order):
    return order[x] if numpy is np else order.at[x].get(mode="promise_in_bounds", wrap_negative_indices=False)


CHAINS = {
    "narrow layers": (lambda numpy, x, w: x @ w + 1, 12, X, W),
    "pairs": (lambda numpy, x, w: x @ w, 60, X[:, :2], W[:2, :2]),
    "pools": (pool, 8, random((256, 256), np.int32)),
    "appends": (lambda numpy, x, y: numpy.concatenate([x * 3, y]), 70, X[0], X[1, :1]),
    "pads": (lambda numpy, x: numpy.pad(x * 3, (1, 0)), 170, X[0]),
    "gathers": (chase, 200, ORDER, ORDER),
    "shuffles": (lambda numpy, x: x.reshape(3, 80).T.reshape(240) + 1, 30, random(240, np.int32)),
    "wide shuffles": (
        lambda numpy, x: x.transpose(3, 1, 0, 2).reshape(x.shape) + 1,
        12,
        random((2, 3, 5, 7), np.int32),
    ),
    "picks": (pick, 24, X[:, :1], PICKS),
    "stages": (lambda numpy, x: x - x.max(1, keepdims=True) // 2, 20, random((4, 300), np.int32)),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_deep_chain_is_cut_into_several_kernels(name):
    step, count, *inputs = CHAINS[name]
    # XLA takes exponential time over some of these.
    executable = check(
        lambda *each: repeated(step, count, *each),
        *inputs,
        reference=lambda *each: repeated(step, count, *each, numpy=np),
    )
    assert 1 < len(emitters(executable)) <= count // 2


def test_a_deep_body_keeps_its_loop_on_the_host():
    def rotate(numpy, state, x):
        return numpy.concatenate([state[1:] * 3, state[:1] + x])

    def function(x):
        return lax.scan(lambda state, each: (repeated(rotate, 120, state, each), state[0]), x[:3], x)

    assert "lanes" not in emitters(check(function, X[0]))


def test_a_body_that_branches_deeply_keeps_its_loop_on_the_host():
    def function(x):
        def step(i, total):
            return repeated(lambda numpy, y: numpy.roll(y, 1) * 3 + y, 12, x + total)[i]

        return lax.fori_loop(0, 20, step, np.int32(1))

    assert "lanes" not in emitters(check(function, ORDER, reference=jax.disable_jit()(function)))


@pytest.mark.parametrize(("shape", "count"), [((1, 224, 224, 3), 5), ((2, 14, 14, 24), 9)])
def test_repeated_shuffles_do_not_overflow_their_indices(shape, count):
    def function(x):
        return repeated(lambda _, x: x.transpose(0, 3, 1, 2).reshape(shape) + 1, count, x)

    check(function, random(shape, np.int32), reference=function)


def test_a_sum_merges_with_producers_that_are_each_further_back():
    def function(w, *arrays):
        negated, products = [], []
        for x in arrays:
            negated.append(-x)
            products.append(repeated(lambda _, x: lax.cumsum(x), 20, negated[-1] * w))
        return products, sum(negated)

    check(function, *(random(40, np.int32, seed) for seed in range(9)))


def test_a_written_fusion_that_is_too_deep_is_refused():
    def pads(x):
        return [repeated(lambda _, y: (y * 3).padded(0, 1, 0), 300, toolkit.Tensor(x)).value]

    with pytest.raises(hlokit.CompileError, match="nests too many pads"):
        hlokit.compile(toolkit.build(lambda x: toolkit.mhlo.fusion([x], pads), "4xf32"))

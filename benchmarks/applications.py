"""Pieces of whole programs, written as their users write them."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from inputs import Array, Builder, Case, M, ids, normal
from jax import lax


def histogram(x: Array) -> Array:
    return jnp.histogram(x, np.linspace(-4, 4, 65, dtype=np.float32))[0]


def segment_statistics(x: Array, at: Array) -> tuple[Array, ...]:
    return tuple(each(x, at, 1000) for each in (jax.ops.segment_sum, jax.ops.segment_max, jax.ops.segment_min))


def segment_statistics_twin(x: Array, at: Array) -> tuple[Array, ...]:
    starts = {"sum": 0, "amax": -np.inf, "amin": np.inf}
    return tuple(x.new_full((1000,), start).scatter_reduce(0, at.long(), x, how) for how, start in starts.items())


def logistic_gradient(sigmoid: Callable, x: Array, weights: Array, labels: Array) -> Array:
    return x.T @ (sigmoid(x @ weights) - labels)


def diffuse(roll: Callable, u: Array) -> Array:
    return u + 0.1 * (roll(u, 1, 0) + roll(u, -1, 0) + roll(u, 1, 1) + roll(u, -1, 1) - 4 * u)


def diffusion(steps: int, *shape: int) -> Case:
    def twin(u: Array) -> Array:
        for _ in range(steps):
            u = diffuse(type(u).roll, u)
        return u

    return Case(lambda u: lax.fori_loop(0, steps, lambda _, u: diffuse(jnp.roll, u), u), twin, normal(*shape))


def moving_average(x: Array) -> Array:
    return jax.vmap(lambda rows: lax.scan(lambda state, row: (0.9 * state + row,) * 2, 0 * rows[0], rows)[1])(x)


APPLICATIONS: dict[str, Builder] = {
    "log_sum_exp": lambda n: Case(jax.nn.logsumexp, lambda x: x.logsumexp(0), normal(n(64 * M))),
    "float_histogram": lambda n: Case(histogram, lambda x: x.histc(64, -4, 4), normal(n(32 * M))),
    "segment_statistics": lambda n: Case(
        segment_statistics, segment_statistics_twin, normal(n(32 * M)), ids(1000, n(32 * M))
    ),
    "router": lambda n: Case(
        lambda x: lax.top_k(jax.nn.softmax(x), 2), lambda x: tuple(x.softmax(1).topk(2)), normal(n(M // 2), 64)
    ),
    "logistic_gradient": lambda n: Case(
        partial(logistic_gradient, jax.nn.sigmoid),
        partial(logistic_gradient, lambda x: x.sigmoid()),
        *(normal(n(262144), 256), normal(256, scale=0.1), ids(2, n(262144))),
    ),
    "moving_average": lambda n: Case(moving_average, None, normal(n(128, least=2), 512, 512)),
    "diffusion": lambda n: diffusion(21, n(8192), 2048),
}

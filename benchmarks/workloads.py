"""The race's workloads. `n` marks the sizes that shrink for a machine with no GPU."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from applications import APPLICATIONS
from gpt2_block import layer_norm, training_step
from inputs import (
    Array,
    Builder,
    Case,
    Input,
    M,
    Workload,
    bf16,
    both,
    ids,
    normal,
    permutation,
    skewed_ids,
    sorted_ids,
    uniform,
)
from jax import lax

try:
    import torch
    from torch.nn import functional
except ImportError:  # Only the twins need it.
    torch = functional = None


def pair_reduce(combine: Callable, starts: tuple, dims: tuple[int, ...]) -> Callable:
    return lambda *pair: lax.reduce(pair, starts, lambda left, right: tuple(map(combine, left, right)), dims)


def sparse_peaks(*shape: int) -> Input:
    """Bytes whose largest values are rare, so that a maximum that skips elements is caught."""
    return Input(shape, np.uint8, lambda generator, size: 16 * generator.standard_exponential(size, np.float32) % 256)


REDUCE: dict[str, Builder] = {
    "sum_all": lambda n: both(lambda x: x.sum(), normal(n(64 * M))),
    "row_sum": lambda n: both(lambda x: x.sum(1), normal(n(16384), 4096)),
    "row_sum_bf16": lambda n: both(lambda x: x.sum(1), normal(n(32768), 4096, dtype=bf16)),
    "row_sum_short": lambda n: both(lambda x: x.sum(1), normal(n(4 * M), 17)),
    "row_sum_odd": lambda n: both(lambda x: x.sum(1), normal(n(65537), 1001)),
    "col_sum": lambda n: both(lambda x: x.sum(0), normal(n(16384), 4096)),
    "col_sum_narrow": lambda n: both(lambda x: x.sum(0), normal(n(8 * M), 7)),
    "col_sum_bf16": lambda n: both(lambda x: x.sum(0), normal(n(131072), 768, dtype=bf16)),
    "middle_sum": lambda n: both(lambda x: x.sum(1), normal(n(4096), 24, 768)),
    "pair_sum_outer_inner": lambda n: Case(
        pair_reduce(lax.add, (np.float32(0), np.float32(0)), (0, 2)),
        lambda a, b: (a.sum((0, 2)), b.sum((0, 2))),
        *[normal(n(400), 200, 300)] * 2,
    ),
    "pair_max_f32_i32": lambda n: Case(
        pair_reduce(lax.max, (np.float32(-np.inf), np.int32(0)), (1,)),
        lambda a, b: (a.amax(1), b.amax(1)),
        normal(n(8192), 4096),
        ids(1 << 30, n(8192), 4096),
    ),
    "argmax_rows": lambda n: both(lambda x: x.argmax(1), normal(n(2048), 50257, dtype=bf16)),
    "argmax_cols": lambda n: both(lambda x: x.argmax(0), normal(n(16384), 4096)),
    "argmax_all": lambda n: both(lambda x: x.argmax(), normal(n(64 * M))),
    "channel_mean_var": lambda n: Case(
        lambda x: (x.var((0, 2, 3)), x.mean((0, 2, 3))),
        lambda x: torch.var_mean(x, (0, 2, 3), correction=0),
        normal(64, n(256), 56, 56),
    ),
    "max_u8": lambda n: Case(lambda x: x.max(1), lambda x: x.amax(1), sparse_peaks(n(65536), 4096)),
}


def transposed(array: Input, *order: int) -> Case:
    return Case(lambda x: x.transpose(order), lambda x: x.permute(order).contiguous(), array)


def adam(weights: Array, gradient: Array, mean: Array, square: Array) -> tuple[Array, ...]:
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient * gradient
    return weights - 1e-3 * mean / (square**0.5 + 1e-3), mean, square


def stencil(u: Array) -> Array:
    return 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) - u[1:-1, 1:-1]


def rotate_halves(x: Array, cos: Array, sin: Array) -> list[Array]:
    first, second = x[..., :64], x[..., 64:]
    return [first * cos - second * sin, second * cos + first * sin]


TILE: dict[str, Builder] = {
    "transpose": lambda n: transposed(normal(n(8192), 8192), 1, 0),
    "transpose_odd": lambda n: transposed(normal(n(8191), 8193), 1, 0),
    "transpose_narrow": lambda n: transposed(normal(n(16 * M), 3), 1, 0),
    "transpose_u8": lambda n: transposed(ids(255, n(16384), 16384, dtype=np.uint8), 1, 0),
    "split_heads": lambda n: transposed(normal(32, n(2048), 16, 64, dtype=bf16), 0, 2, 1, 3),
    "images_to_planes": lambda n: Case(
        lambda x, mean: (x / np.float32(255) - mean).transpose(0, 3, 1, 2),
        lambda x, mean: (x / 255 - mean).permute(0, 3, 1, 2).contiguous(),
        ids(255, n(512), 224, 224, 3, dtype=np.uint8),
        uniform(3),
    ),
    "bias_gelu": lambda n: Case(
        lambda x, bias: jax.nn.gelu(x + bias),
        lambda x, bias: functional.gelu(x + bias, approximate="tanh"),
        normal(n(16384), 4096, dtype=bf16),
        normal(4096, dtype=bf16),
    ),
    "adam": lambda n: both(adam, *[normal(n(16 * M))] * 3, uniform(n(16 * M))),
    "stencil": lambda n: both(stencil, normal(n(8192), 8192)),
    "rope": lambda n: Case(
        lambda *arrays: jnp.concatenate(rotate_halves(*arrays), -1),
        lambda *arrays: torch.cat(rotate_halves(*arrays), -1),
        normal(n(16384), 32, 128, dtype=bf16),
        *[normal(n(16384), 1, 64, dtype=bf16)] * 2,
    ),
}


def index_add(values: Array, keys: Array, count: int) -> Array:
    return values.new_zeros((count, *values.shape[1:])).index_add_(0, keys, values)


def segment_sum(values: Input, distribution: Callable[..., Input], count: int) -> Case:
    function = partial(jax.ops.segment_sum, num_segments=count, indices_are_sorted=distribution is sorted_ids)
    return Case(function, partial(index_add, count=count), values, distribution(count, values.shape[0]))


def segment_reduce(function: Callable, how: str, start: float, values: Input, count: int) -> Case:
    def twin(values: Array, keys: Array) -> Array:
        return values.new_full((count, *values.shape[1:]), start).index_reduce_(0, keys, values, how)

    return Case(partial(function, num_segments=count), twin, values, ids(count, values.shape[0]))


SCATTER: dict[str, Builder] = {
    "segment_sum_sorted": lambda n: segment_sum(normal(n(32 * M)), sorted_ids, n(M // 4, least=M // 16)),
    "segment_sum_random": lambda n: segment_sum(normal(n(32 * M)), ids, M),
    "segment_sum_skewed": lambda n: segment_sum(normal(n(32 * M)), skewed_ids, M),
    "histogram": lambda n: Case(
        lambda keys: jnp.zeros(256, np.int32).at[keys].add(1),
        lambda keys: keys.histc(256, 0, 256) if keys.is_cuda else keys.bincount(minlength=256),
        ids(256, n(64 * M)),
    ),
    "weighted_histogram": lambda n: segment_sum(uniform(n(32 * M)), ids, 4096),
    "embedding_grad": lambda n: segment_sum(normal(n(262144), 256), skewed_ids, n(50000)),
    "embedding_grad_bf16": lambda n: segment_sum(normal(n(262144), 384, dtype=bf16), ids, n(50000)),
    "segment_max_rows": lambda n: segment_reduce(jax.ops.segment_max, "amax", -np.inf, normal(n(M), 64), n(65536)),
    "segment_sum_sorted_rows": lambda n: segment_sum(normal(n(70000), 1091), sorted_ids, n(4000)),
    "segment_product": lambda n: segment_reduce(
        jax.ops.segment_prod, "prod", 1, normal(n(16 * M), mean=1, scale=0.01), 8192
    ),
    "scatter_columns": lambda n: Case(
        lambda x, keys, values: x.at[:, keys].add(values),
        lambda x, keys, values: x.index_add(1, keys, values),
        normal(n(1000), 9000),
        ids(9000, 30000),
        normal(n(1000), 30000),
    ),
    "scatter_batches": lambda n: Case(
        jax.vmap(partial(jax.ops.segment_sum, num_segments=5000)),
        lambda values, keys: values.new_zeros(len(values), 5000).scatter_add_(1, keys.long(), values),
        normal(n(1000), 30000),
        ids(5000, n(1000), 30000),
    ),
    "permute_rows": lambda n: Case(
        lambda rows, order: jnp.zeros_like(rows).at[order].set(rows, unique_indices=True),
        lambda rows, order: torch.zeros_like(rows).index_put_((order,), rows),
        normal(n(131072), 256),
        permutation(n(131072)),
    ),
}


def take(table: Input, picks: Input, axis: int = 0) -> Case:
    whole = (slice(None),) * axis
    return Case(lambda table, at: table[*whole, at], lambda table, at: table.index_select(axis, at), table, picks)


GATHER: dict[str, Builder] = {
    "embedding": lambda n: take(normal(n(262144), 256), ids(n(262144), n(262144))),
    "embedding_bf16": lambda n: take(normal(n(131072), 768, dtype=bf16), ids(n(131072), n(131072))),
    "lookup_table": lambda n: take(normal(8192), ids(8192, n(32 * M))),
    "take_columns": lambda n: take(normal(n(8192), 4096), permutation(4096), axis=1),
    "take_along_rows": lambda n: Case(
        partial(jnp.take_along_axis, axis=1),
        lambda table, at: table.gather(1, at),
        normal(n(8192), 4096),
        ids(4096, n(8192), 4096),
    ),
    "embedding_bag": lambda n: Case(
        lambda table, at, weights: (table[at] * weights[..., None]).sum(1),
        lambda table, at, weights: functional.embedding_bag(at, table, mode="sum", per_sample_weights=weights),
        normal(n(262144), 256),
        ids(n(262144), n(16384), 32),
        normal(n(16384), 32),
    ),
}


def softmax(*shape: int) -> Case:
    return Case(jax.nn.softmax, lambda x: x.softmax(-1), normal(*shape))


def layer_norm_grad(rows: int, width: int) -> Case:
    def gradients(x: Array, scale: Array, upstream: Array) -> tuple[Array, ...]:
        centred = x - x.mean(-1)[:, None]
        inverse = ((centred * centred).mean(-1)[:, None] + 1e-5) ** -0.5
        unit, scaled = centred * inverse, upstream * scale
        of_x = inverse * (scaled - scaled.mean(-1)[:, None] - unit * (scaled * unit).mean(-1)[:, None])
        return of_x, (upstream * unit).sum(0), upstream.sum(0)

    return both(gradients, normal(rows, width), normal(width), normal(rows, width))


def cross_entropy_and_grad(rows: int, classes: int) -> Case:
    def loss(logits: Array, labels: Array) -> Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    def twin(logits: Array, labels: Array) -> tuple[Array, Array]:
        logs, is_label = logits.log_softmax(1), torch.arange(classes, device=labels.device) == labels[:, None]
        return -logs.gather(1, labels[:, None].long()).mean(), (logs.exp() - is_label.float()) / rows

    return Case(jax.value_and_grad(loss), twin, normal(rows, classes), ids(classes, rows))


def with_sums(function: Callable, *inputs: Input, are_sorted: bool = False) -> Case:
    """For a function that takes its library's segment sum first."""
    total = partial(jax.ops.segment_sum, indices_are_sorted=are_sorted)
    return Case(partial(function, total), partial(function, index_add), *inputs)


def message_passing(nodes: int, edges: int) -> Case:
    def step(total: Callable, states: Array, sources: Array, targets: Array, weights: Array) -> Array:
        return total(states[sources] * weights[:, None], targets, nodes)

    inputs = normal(nodes, 64), ids(nodes, edges), sorted_ids(nodes, edges), normal(edges)
    return with_sums(step, *inputs, are_sorted=True)


def kmeans_step(total: Callable, points: Array, centres: Array) -> Array:
    nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
    return total(points, nearest, len(centres)) / (total(points[:, 0] * 0 + 1, nearest, len(centres))[:, None] + 1)


def nbody(places: Array, masses: Array) -> Array:
    apart = places[None] - places[:, None]
    return (apart * (masses * ((apart * apart).sum(-1) + 0.01) ** -1.5)[..., None]).sum(1)


def deposit(total: Callable, places: Array, charges: Array) -> Array:
    scaled = places * 4095
    cells = scaled.astype(np.int32) if isinstance(scaled, jax.Array) else scaled.int()
    return total(charges * (1 - (scaled - cells)), cells, 4097) + total(charges * (scaled - cells), cells + 1, 4097)


FUSION: dict[str, Builder] = {
    "softmax": lambda n: softmax(n(16384), 4096),
    "softmax_vocabulary": lambda n: softmax(n(1024), 50257),
    "layer_norm": lambda n: Case(
        layer_norm,
        lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
        normal(n(65536), 1024, dtype=bf16),
        *[normal(1024, dtype=bf16)] * 2,
    ),
    "layer_norm_grad": lambda n: layer_norm_grad(n(32768), 1024),
    "cross_entropy_and_grad": lambda n: cross_entropy_and_grad(n(2048), 32000),
    "message_passing": lambda n: message_passing(n(100000), n(2 * M)),
    "kmeans_step": lambda n: with_sums(kmeans_step, normal(n(2 * M), 8), normal(32, 8)),
    "nbody": lambda n: both(nbody, normal(n(16384), 3), uniform(n(16384))),
    "particle_deposit": lambda n: with_sums(deposit, *[uniform(n(16 * M))] * 2),
}


def recurrence(steps: int, width: int) -> Case:
    def function(gates: Array, x: Array) -> Array:
        return lax.scan(lambda state, now: (jnp.tanh(now[0] * state + now[1]),) * 2, jnp.zeros(width), (gates, x))[1]

    def twin(gates: Array, x: Array) -> Array:
        states, state = torch.empty_like(x), x.new_zeros(width)
        for step in range(steps):
            state = torch.tanh(torch.addcmul(x[step], gates[step], state), out=states[step])
        return states

    return Case(function, twin, uniform(steps, width), normal(steps, width))


def cube_roots(cubes: Array) -> Array:
    start = jnp.full_like(cubes, 1000)
    return lax.while_loop(lambda x: abs(x**3 - cubes).max() > 1e-4, lambda x: (2 * x + cubes / (x * x)) / 3, start)


SEQUENCE: dict[str, Builder] = {
    "cumsum": lambda n: Case(jnp.cumsum, lambda x: x.cumsum(0, dtype=x.dtype), ids(4, n(32 * M))),
    "cumsum_rows": lambda n: both(lambda x: x.cumsum(1), normal(n(8192), 4096)),
    "cumsum_cols": lambda n: both(lambda x: x.cumsum(0), normal(n(8192), 4096)),
    "max_pool": lambda n: Case(
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0))),
        lambda x: functional.max_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1),
        normal(n(64, least=1), 112, 112, 64),
    ),
    "recurrence": lambda n: recurrence(1024, n(16384)),
    "newton_until_converged": lambda n: Case(cube_roots, None, uniform(n(65536), low=1)),
    "sort_rows": lambda n: Case(jnp.sort, lambda x: x.sort(1).values, normal(n(32768), 512)),
    "top_k": lambda n: Case(partial(lax.top_k, k=8), lambda x: tuple(x.topk(8)), normal(n(1024), 32000)),
}

LATENCY: dict[str, Builder] = {
    "small_axpy": lambda _: both(lambda x, y: 2 * x + y, *[normal(1024)] * 2),
    "small_softmax": lambda _: softmax(32, 1000),
    "small_segment_sum": lambda _: segment_sum(normal(4096, 16), ids, 512),
    "small_layer_norm_grad": lambda _: layer_norm_grad(256, 512),
}

_GROUPS = {
    "reduce": REDUCE,
    "tile": TILE,
    "scatter": SCATTER,
    "gather": GATHER,
    "fusion": FUSION,
    "sequence": SEQUENCE,
    "latency": LATENCY,
    "application": APPLICATIONS,
    "training": {"gpt2_block": training_step},
}
_FLOAT_SCATTERS = [
    "segment_sum_random",
    "segment_sum_skewed",
    "weighted_histogram",
    "embedding_grad",
    "segment_product",
]

WORKLOADS = [
    Workload(name, group, build, suits_inductor=name != "recurrence")  # Tracing would unroll its 1,024 steps.
    for group, builders in _GROUPS.items()
    for name, build in builders.items()
] + [Workload(f"{name}_deterministic", "deterministic", SCATTER[name], name) for name in _FLOAT_SCATTERS]

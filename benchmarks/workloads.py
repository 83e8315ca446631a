"""JAX functions with full-size inputs, a few for each emitter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax.ops import segment_max, segment_sum

M = 1 << 20


@dataclass(frozen=True)
class Input:
    """Normal values, or ids that are uniform below a bound."""

    shape: tuple[int, ...]
    dtype: Any = np.float32
    below: int | None = None

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        if self.below:
            return generator.integers(0, self.below, self.shape, self.dtype)
        return generator.standard_normal(self.shape, np.float32).astype(self.dtype)


def ids(below: int, *shape: int) -> Input:
    return Input(shape, np.int32, below)


WORKLOADS: dict[str, tuple[Callable[..., Any], list[Input]]] = {
    "small_axpy": (lambda x, y: 2 * x + y, [Input((1024,))] * 2),
    "gelu": (jax.nn.gelu, [Input((20000, 3072), ml_dtypes.bfloat16)]),
    "differences": (lambda x: x[1:, 1:] - x[:-1, :-1], [Input((7000, 7000))]),
    "transpose": (jnp.transpose, [Input((7001, 9001))]),
    "sum_all": (jnp.sum, [Input((60 * M,))]),
    "sum_rows": (lambda x: x.sum(1), [Input((20000, 3000))]),
    "sum_short_rows": (lambda x: x.sum(1), [Input((5 * M, 13))]),
    "sum_columns": (lambda x: x.sum(0), [Input((20000, 3000))]),
    "argmax_rows": (lambda x: x.argmax(1), [Input((3000, 32001), ml_dtypes.bfloat16)]),
    "softmax": (jax.nn.softmax, [Input((20000, 3000))]),
    "gather_rows": (lambda table, i: table[i], [Input((200000, 256)), ids(200000, 200000)]),
    "gather_table": (lambda table, i: table[i], [Input((10000,)), ids(10000, 30 * M)]),
    "scatter_histogram": (lambda i: jnp.zeros(1000, np.int32).at[i].add(1), [ids(1000, 60 * M)]),
    "scatter_many_keys": (lambda v, i: segment_sum(v, i, M), [Input((30 * M,)), ids(M, 30 * M)]),
    "scatter_rows": (lambda v, i: segment_max(v, i, 40000), [Input((500000, 128)), ids(40000, 500000)]),
    "scatter_columns": (
        lambda x, i, v: x.at[:, i].add(v),
        [Input((1000, 9000)), ids(9000, 30000), Input((1000, 30000))],
    ),
    "scatter_batches": (jax.vmap(lambda v, i: segment_sum(v, i, 5000)), [Input((1000, 30000)), ids(5000, 1000, 30000)]),
}

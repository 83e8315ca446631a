"""A random program: steps, each a JAX function of earlier values."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.config import embedded_constants_max_bytes
from known import Known, is_narrow_float

from hlokit.runtime.description import DeviceDescription


@dataclass(frozen=True, eq=False)
class Value:
    shape: tuple
    dtype: np.dtype
    known: Known

    @property
    def rank(self):
        return len(self.shape)

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def type(self):
        return jax.ShapeDtypeStruct(self.shape, self.dtype)


@dataclass(frozen=True, eq=False)
class Step:
    function: Callable
    operands: tuple
    results: tuple
    accumulates: bool = False  # hlokit promises f32 sums of narrow floats, so XLA is asked for those.
    indices: tuple = ()  # The places of such operands. XLA works out their limits in their own type, which may wrap.
    in_xla: Callable | None = None  # The same function, written so that XLA gets it right.
    has_blocks: bool = False  # If so, the function's first argument is one that runs a block.

    def run(self, arrays, is_for_xla):
        if self.has_blocks:
            return self.run_blocks(arrays, is_for_xla, Step.run)
        arrays = [_as_int64(x) if is_for_xla and place in self.indices else x for place, x in enumerate(arrays)]
        function = self.in_xla if is_for_xla and self.in_xla else self.function
        if not (self.accumulates and is_for_xla):
            return jax.tree.leaves(function(*arrays))
        results = jax.tree.leaves(function(*map(_widened, arrays)))
        return [array.astype(value.dtype) for array, value in zip(results, self.results, strict=True)]

    def run_blocks(self, arrays, is_for_xla, run_step):
        return jax.tree.leaves(self.function(lambda block, *each: block.run(each, is_for_xla, run_step), *arrays))


def _as_int64(array):
    return (jnp.minimum(array, np.uint64(2**62)) if array.dtype == np.uint64 else array).astype(np.int64)


def _widened(array):
    if is_narrow_float(array.dtype):
        return array.astype(np.float32)
    return array.astype({jnp.dtype(jnp.int4): np.int8, jnp.dtype(jnp.uint4): np.uint8}.get(array.dtype, array.dtype))


@dataclass(frozen=True)
class Block:
    parameters: tuple
    steps: tuple
    results: tuple

    def run(self, arguments, is_for_xla, run_step=Step.run):
        arrays = dict(zip(self.parameters, arguments, strict=True))
        for step in self.steps:
            results = run_step(step, [arrays[each] for each in step.operands], is_for_xla)
            arrays.update(zip(step.results, results, strict=True))
        return [arrays[each] for each in self.results]


@dataclass(frozen=True)
class Program:
    block: Block
    inputs: dict  # An array for each parameter.
    donated: frozenset
    is_deterministic: bool
    target: DeviceDescription

    @property
    def arguments(self):
        return [self.inputs[each] for each in self.block.parameters]

    def lowered(self, platform):
        function = jax.jit(lambda *arguments: self.block.run(arguments, platform == "cpu"), keep_unused=True)
        with embedded_constants_max_bytes(1 << 30):  # From JAX 0.12, larger ones become further parameters.
            return function.trace(*(each.type for each in self.block.parameters)).lower(lowering_platforms=(platform,))

"""Workloads and their inputs, which are described first and drawn only if they are run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import ml_dtypes
import numpy as np
from numpy.random import Generator

Array = Any  # Of either library. The twins use only methods, so PyTorch need not be installed.

M = 1 << 20
bf16 = ml_dtypes.bfloat16


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: Any
    values: Callable[[Generator, tuple[int, ...]], np.ndarray]

    def draw(self, generator: Generator) -> np.ndarray:
        return np.asarray(self.values(generator, self.shape), self.dtype)

    def abstract(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, self.dtype)


def normal(*shape: int, dtype: Any = np.float32, mean: float = 0, scale: float = 1) -> Input:
    return Input(shape, dtype, lambda generator, size: mean + scale * generator.standard_normal(size, np.float32))


def uniform(*shape: int, low: float = 0) -> Input:
    return Input(shape, np.float32, lambda generator, size: low + generator.random(size, np.float32))


def ids(below: int, *shape: int, dtype: Any = np.int32) -> Input:
    return Input(shape, dtype, lambda generator, size: generator.integers(0, below, size, dtype))


def sorted_ids(below: int, *shape: int) -> Input:
    return Input(shape, np.int32, lambda generator, size: np.sort(generator.integers(0, below, size, np.int32)))


def skewed_ids(below: int, *shape: int) -> Input:
    """Like the tokens of a text: id k comes up in proportion to about 1/k."""
    return Input(shape, np.int32, lambda generator, size: below ** generator.random(size) - 1)


def one_id(below: int, *shape: int) -> Input:
    return Input(shape, np.int32, lambda generator, size: np.full(size, generator.integers(below)))


def permutation(size: int) -> Input:
    return Input((size,), np.int32, lambda generator, _: generator.permutation(size))


class Case:
    """A JAX function, its PyTorch twin if it has one, and their inputs."""

    def __init__(self, function: Callable[..., Any], twin: Callable[..., Any] | None, *inputs: Input) -> None:
        self.function, self.twin, self.inputs = function, twin, inputs

    def trace(self) -> Any:
        return jax.jit(self.function, keep_unused=True).trace(*(each.abstract() for each in self.inputs))

    def stablehlo(self) -> str:
        return self.trace().lower(lowering_platforms=("cuda",)).as_text()

    def draw(self) -> list[np.ndarray]:
        generator = np.random.default_rng(0)
        return [each.draw(generator) for each in self.inputs]


def both(function: Callable[..., Any], *inputs: Input) -> Case:
    """For a function that JAX and PyTorch spell alike."""
    return Case(function, function, *inputs)


@dataclass(frozen=True)
class Shrink:
    """Divides the sizes that a workload lets it."""

    factor: int = 1

    def __call__(self, size: int, least: int = 5) -> int:
        return max(size // self.factor, min(size, least))


Builder = Callable[[Shrink], Case]


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    build: Builder
    default_twin: str | None = None  # If there is one, this is that workload compiled with `deterministic=True`.
    suits_inductor: bool = True

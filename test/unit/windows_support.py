"""Gathers and scatters with random dimension numbers, and what the specification says that they give."""

import itertools
import random as stdlib_random
from dataclasses import dataclass

import numpy as np
from support import random

INDEX_TYPES = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


@dataclass
class Case:
    operand: np.ndarray
    indices: np.ndarray  # With its index vectors last, as JAX has them.
    sizes: list
    window_dims: tuple
    collapsed: tuple
    operand_batching: tuple
    indices_batching: tuple
    index_map: tuple
    vector_dim: int | None  # Where the program has the index vectors. None if it leaves their dimension out.

    @property
    def spanned(self):
        return [d for d in range(self.operand.ndim) if d not in self.collapsed + self.operand_batching]

    @property
    def windows_shape(self):
        within, batch = iter(self.sizes[d] for d in self.spanned), iter(self.indices.shape[:-1])
        rank = len(self.window_dims) + self.indices.ndim - 1
        return [next(within if d in self.window_dims else batch) for d in range(rank)]

    def windows(self):
        """For each window: its starts in the operand, and its slice of the array of windows."""
        for batch in itertools.product(*map(range, self.indices.shape[:-1])):
            starts = [0] * self.operand.ndim
            for dimension, start in zip(self.index_map, self.indices[batch], strict=True):
                starts[dimension] = int(start)
            for dimension, place in zip(self.operand_batching, self.indices_batching, strict=True):
                starts[dimension] = batch[place]
            rest = iter(batch)
            yield (
                starts,
                tuple(slice(None) if d in self.window_dims else next(rest) for d in range(len(self.windows_shape))),
            )

    def window_at(self, starts):
        return tuple(slice(s, s + self.sizes[d]) if d in self.spanned else s for d, s in enumerate(starts))

    def clamped(self, starts):
        return [
            min(max(s, 0), whole - size) for s, whole, size in zip(starts, self.operand.shape, self.sizes, strict=True)
        ]

    def gathered(self):
        result = np.empty(self.windows_shape, self.operand.dtype)
        for starts, place in self.windows():
            result[place] = self.operand[self.window_at(self.clamped(starts))]
        return result

    def scattered(self, updates, combine):
        result = self.operand.copy()
        for starts, place in self.windows():
            if starts == self.clamped(starts):
                result[self.window_at(starts)] = combine(result[self.window_at(starts)], updates[place])
        return result

    @property
    def program_indices(self):
        return self.indices[..., 0] if self.vector_dim is None else np.moveaxis(self.indices, -1, self.vector_dim)

    def numbers(self, *names):
        vector_dim = self.indices.ndim - 1 if self.vector_dim is None else self.vector_dim
        batching = [each + (each >= vector_dim) for each in self.indices_batching]
        lists = self.window_dims, self.collapsed, self.operand_batching, batching, self.index_map
        return ", ".join(
            [
                *(f"{name} = {list(each)}" for name, each in zip(names, lists, strict=True)),
                f"index_vector_dim = {vector_dim}",
            ]
        )

    def gather_program(self):
        names = "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims start_index_map"
        operand, indices, result = map(tensor_type, (self.operand, self.program_indices, self.gathered()))
        return f"""func.func @main(%operand: {operand}, %indices: {indices}) -> {result} {{
          %0 = "stablehlo.gather"(%operand, %indices) {{
            dimension_numbers = #stablehlo.gather<{self.numbers(*names.split())}>,
            slice_sizes = array<i64: {", ".join(map(str, self.sizes))}>
          }} : ({operand}, {indices}) -> {result}
          return %0 : {result}
        }}"""

    def scatter_program(self, updates, body):
        """The body makes %result from %old and %new."""
        names = "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims"
        numbers = self.numbers(*names.split(), "scatter_dims_to_operand_dims")
        operand, indices, windows = map(tensor_type, (self.operand, self.program_indices, updates))
        return f"""func.func @main(%operand: {operand}, %indices: {indices}, %updates: {windows}) -> {operand} {{
          %0 = "stablehlo.scatter"(%operand, %indices, %updates) ({{
          ^bb0(%old: tensor<i32>, %new: tensor<i32>):
            {body}
            stablehlo.return %result : tensor<i32>
          }}) {{
            scatter_dimension_numbers = #stablehlo.scatter<{numbers}>
          }} : ({operand}, {indices}, {windows}) -> {operand}
          return %0 : {operand}
        }}"""


def tensor_type(array):
    element = array.dtype.name.replace("int", "i")
    return f"tensor<{'x'.join([*map(str, array.shape), element])}>"


def draw_case(seed, most_windows=6):
    rng = stdlib_random.Random(seed)
    shape = [rng.choice([1, 2, 3, 4, 5, 8]) for _ in range(rng.randint(1, 4))]
    dimensions = rng.sample(range(len(shape)), len(shape))
    batching = tuple(sorted(dimensions.pop() for _ in range(rng.randint(0, min(2, len(shape) - 1)))))
    index_map = tuple(rng.sample(dimensions, rng.randint(1, len(dimensions))))
    collapsed = tuple(sorted(each for each in dimensions if rng.random() < 0.4))
    sizes = [
        1 if d in batching + collapsed else rng.choice([size, rng.randint(1, size)]) for d, size in enumerate(shape)
    ]

    batch = [rng.randint(1, most_windows) if place == 0 else rng.randint(1, 3) for place in range(rng.randint(0, 2))]
    labelled = [*((None, size) for size in batch), *((each, shape[each]) for each in batching)]
    rng.shuffle(labelled)
    indices_batching = tuple([label for label, _ in labelled].index(each) for each in batching)
    indices_shape = [*(size for _, size in labelled), len(index_map)]
    last = np.array([shape[d] - sizes[d] for d in index_map])
    generator, dtype = np.random.default_rng(seed), rng.choice(INDEX_TYPES)
    indices = generator.integers(0, last + 1, indices_shape).astype(dtype)
    extremes = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 8], dtype)
    indices = np.where(generator.random(indices_shape) < 0.1, generator.choice(extremes, indices_shape), indices)

    spanned = len(shape) - len(batching + collapsed)
    window_dims = tuple(sorted(rng.sample(range(spanned + len(labelled)), spanned)))
    vector_dim = rng.choice([None] * (len(index_map) == 1) + list(range(len(indices_shape))))
    operand = random(shape, np.int32, seed)
    return Case(operand, indices, sizes, window_dims, collapsed, batching, indices_batching, index_map, vector_dim)

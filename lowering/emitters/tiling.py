"""The tile emitter: which thread visits which element of a two-dimensional tile."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

from hlokit.lowering.emitters.kernel import Kernel
from hlokit.lowering.index import Condition, Index, IndexLike, as_index, lane

Number = TypeVar("Number", int, Index)

# Past this many steps that need a guard, a tile that is whole gets unguarded code of its own.
MAX_GUARDED_STEPS = 2


class IndexingOrder(Enum):
    """With T threads in x, S elements for each and vectors of V, thread t visits:"""

    STRIDED = "t + j T"
    LINEAR = "t S + j"
    STRIDED_LINEAR = "t V + j T V + i"


@dataclass(frozen=True)
class MappingScheme:
    """A tile and the threads that cover it. Each thread takes every `threads_y`-th row.

    With `tile_x=8, threads_x=2, vector=2`, the elements of a row go to these threads:

        STRIDED         0 1 0 1 0 1 0 1     (vector=1)
        LINEAR          0 0 0 0 1 1 1 1
        STRIDED_LINEAR  0 0 1 1 0 0 1 1
    """

    tile_y: int
    tile_x: int
    threads_y: int
    threads_x: int
    vector: int = 1
    order: IndexingOrder = IndexingOrder.STRIDED_LINEAR

    def __post_init__(self) -> None:
        if self.tile_x % (self.threads_x * self.vector):
            raise ValueError(f"{self.threads_x} threads with vectors of {self.vector} do not divide {self.tile_x}")
        if self.order is IndexingOrder.STRIDED and self.vector != 1:
            raise ValueError("a strided order has no vectors")

    @property
    def threads(self) -> int:
        return self.threads_y * self.threads_x

    @property
    def steps_x(self) -> int:
        """How many vectors a thread visits in each of its rows."""
        return self.tile_x // (self.threads_x * self.vector)

    def x(self, thread: Number, step: Number) -> Number:
        """Where a thread's vector starts."""
        if self.order is IndexingOrder.LINEAR:
            return (thread % self.threads_x * self.steps_x + step) * self.vector
        return (thread % self.threads_x + step * self.threads_x) * self.vector

    def y(self, thread: Number, step: Number) -> Number:
        return thread // self.threads_x + step * self.threads_y

    def rows(self, kernel: Kernel, height: IndexLike | None = None, unroll: int = 1) -> Iterator[Index]:
        """This thread's rows below `height`, as a counted loop."""
        height = as_index(self.tile_y if height is None else height).clamp(None, self.tile_y)
        count = (height - self.y(kernel.thread, as_index(0))).ceil_div(self.threads_y)
        for step in kernel.loop(count, unroll):
            yield self.y(kernel.thread, step)

    def row(self, kernel: Kernel, start: IndexLike = 0, stop: IndexLike | None = None) -> Iterator[Index]:
        """This thread's part of [start, stop) in one row, in ascending order.

        Each x has the lanes of a vector, or none where the vector would cross `start` or `stop`.
        """
        start, stop = as_index(start), as_index(self.tile_x if stop is None else stop)

        def inside(x: Index) -> Condition:
            return (x >= start) & (x < stop)

        starts = [self.x(kernel.thread, as_index(step)) for step in range(self.steps_x)]
        guarded = sum(not inside(x + lane(self.vector)).always for x in starts)
        if guarded <= MAX_GUARDED_STEPS or not (start.terms or stop.terms):
            for x in starts:
                yield from self._guarded(kernel, x, inside)
            return
        for is_whole in kernel.branches((start <= 0) & (stop >= self.tile_x)):
            if is_whole:
                yield from (x + lane(self.vector) for x in starts)
            else:
                for step in kernel.loop(self.steps_x):
                    yield from self._guarded(kernel, self.x(kernel.thread, step), inside)

    def _guarded(self, kernel: Kernel, x: Index, inside: Callable[[Index], Condition]) -> Iterator[Index]:
        any_lane = inside(x + lane(self.vector))
        if any_lane.never:
            return
        for is_whole in kernel.branches(inside(x) & inside(x + self.vector - 1)):
            if is_whole:
                yield x + lane(self.vector)
            elif any_lane.lanes > 1:
                for place in kernel.loop(self.vector):
                    with kernel.when(inside(x + place)):
                        yield x + place

    def span(self, kernel: Kernel, length: IndexLike) -> Iterator[Index]:
        """This thread's part of [0, length), one tile of a single row after another."""
        for tile in kernel.loop(as_index(length).ceil_div(self.tile_x)):
            yield from (tile * self.tile_x + x for x in self.row(kernel, stop=length - tile * self.tile_x))

    def elements(
        self, kernel: Kernel, height: IndexLike | None = None, width: IndexLike | None = None, unroll: int = 1
    ) -> Iterator[tuple[Index, Index]]:
        """Every (y, x) of the tile below `height` and `width`, each in exactly one thread."""
        for y in self.rows(kernel, height, unroll):
            for x in self.row(kernel, 0, width):
                yield y, x

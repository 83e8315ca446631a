"""Whether a fusion is a chain of reductions over the same lines, as a softmax or a norm is, and in which stages.

Fusion asks this before it builds such a fusion, and the emitter asks again.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from math import prod

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.shapes import Dims, shape_of
from hlokit.dialects.traversal import producer, used_values
from hlokit.lowering.combiners import is_commutative, position_operand
from hlokit.lowering.emitters.fusion_view import FusionView, is_hero, strides_along
from hlokit.lowering.emitters.memory import Storage
from hlokit.lowering.emitters.reduction import Geometry
from hlokit.lowering.index import Index
from hlokit.lowering.positions import (
    Position,
    Read,
    any_position,
    delinearize,
    delinearize_groups,
    linearize,
    operand_reads,
    reshaped,
)

MAX_STRIDE = 2  # An array that is read in larger steps along the frame is better left to another emitter.


@dataclass(frozen=True)
class Frame:
    """A reduce's input as lines, whatever reshapes it has been through. Kept and reduced dimensions take turns."""

    dims: Dims
    reduces_last: bool

    @staticmethod
    def of(op: mhlo.ReduceOp) -> "Frame":
        dimensions = op.dimensions
        longer = [(dimension in dimensions, size) for dimension, size in enumerate(op.input_dims) if size > 1]
        runs = [
            (is_reduced, prod(size for _, size in run)) for is_reduced, run in groupby(longer, lambda each: each[0])
        ]
        return Frame(tuple(size for _, size in runs), runs[-1][0])

    def dimensions(self, reduced: bool) -> Dims:
        """From minor to major."""
        return tuple(range(len(self.dims) - 1 - (reduced != self.reduces_last), -1, -2))

    @property
    def lines(self) -> int:
        return prod(self.dims[each] for each in self.dimensions(False))

    @property
    def length(self) -> int:
        return prod(self.dims) // self.lines

    @property
    def inner(self) -> int:
        """How many lines are neighbours in memory."""
        return 1 if self.reduces_last else self.dims[-1]

    def position(self, line: Index, step: Index) -> Position:
        return delinearize_groups(self.dims, (self.dimensions(False), line), (self.dimensions(True), step))

    def line(self, position: Position) -> Index:
        kept = self.dimensions(False)[::-1]
        return linearize([position[each] for each in kept], tuple(self.dims[each] for each in kept))

    def read(self, value: ir.Value, position: Position) -> Read:
        return value, reshaped(position, self.dims, shape_of(value).dims)


@dataclass(frozen=True)
class Chain:
    """The reduces of a stage need only those of earlier stages. Those in `across` sum over the lines instead.

    The outputs have an element for each element of the frame, for each line, or for each step along the lines.
    """

    fusion: FusionView
    frame: Frame
    position: Position  # Any position of the frame.
    stages: list[list[mhlo.ReduceOp]]
    across: list[mhlo.ReduceOp]
    by_element: FusionView
    by_line: FusionView
    by_step: FusionView

    def _phases(self) -> list[list[Read]]:
        """What each pass over the elements computes."""
        last = [*(array for op in self.across for array in op.arrays), *(value for value, _ in self.by_element.outputs)]
        phases = [*([array for op in stage for array in op.arrays] for stage in self.stages), last]
        return [[self.frame.read(value, self.position) for value in phase] for phase in phases if phase]

    def _trace(self, reads: Iterable[Read], known: Iterable[ir.Value] = ()) -> Iterator[Read]:
        return self.fusion.trace(reads, lambda op: not is_hero(op) and op.results[0] not in known)

    def is_own(self, value: ir.Value, position: Position) -> bool:
        """Whether a read is of the element or the line that is being worked on."""
        shape, frame = shape_of(value), self.frame
        own = {frame.lines: frame.line(self.position), prod(frame.dims): linearize(self.position, frame.dims)}
        return linearize(position, shape.dims) == own.get(shape.size)

    @cached_property
    def reads(self) -> list[Read]:
        """All that the main kernel reads or computes."""
        line = self.frame.line(self.position)
        # The initial values, and what the combiners capture.
        ops = [*(op for stage in self.stages for op in stage), *self.across]
        others = [read for op in ops for read in operand_reads(op, any_position(op.shape.dims))[op.output_count() :]]
        by_line = [(value, delinearize(line, shape_of(value).dims)) for value, _ in self.by_line.outputs]
        return list(self._trace([*(read for phase in self._phases() for read in phase), *by_line, *others]))

    @cached_property
    def streamed(self) -> dict[Storage, int]:
        """The arrays that are read in place, each with the number of passes that need it."""
        address, found = linearize(self.position, self.frame.dims), dict[Storage, int]()
        for phase in self._phases():
            loads = [(self.fusion.sources.get(value), place) for value, place in self._trace(phase)]
            # A smaller array has the frame's addresses only in part of it, under a concatenate or a pad.
            whole = [(each, place) for each, place in loads if each and each.shape.size >= prod(self.frame.dims)]
            for storage in dict.fromkeys(each for each, place in whole if each.address(place) == address):
                found[storage] = found.get(storage, 0) + 1
        return found

    @cached_property
    def live_words(self) -> int:
        """The most registers that one element holds from one pass to the next, if nothing is computed twice."""
        steps = {atom for each in self.frame.dimensions(True) for atom in self.position[each].terms}

        def varying(reads: Iterable[Read]) -> set[ir.Value]:
            return {value for value, place in reads if any(index.variables() & steps for index in place)}

        phases = self._phases()
        known = {value for value, storage in self.fusion.sources.items() if storage in self.streamed}
        most = _words(known)
        for number, phase in enumerate(phases[:-1]):
            known |= {value for value in varying(self._trace(phase)) if not isinstance(producer(value), _UNHELD)}
            later = [read for each in phases[number + 1 :] for read in each]
            most = max(most, _words(known & varying(self._trace(later, known))))
        return most

    @cached_property
    def is_one_pass(self) -> bool:
        """Whether it is one reduce, with further outputs that do not need its results."""
        if len(self.stages) != 1 or self.across or not self.by_line.outputs:
            return False
        [ops], last = self.stages, self._phases()[-1] if self.by_element.outputs else []
        are_plain = all(op.is_sibling_of(ops[0]) and op in self.by_line.used_in_place for op in ops)
        return are_plain and not any(value in op.results for value, _ in self._trace(last) for op in ops)

    @property
    def geometry(self) -> Geometry:
        """For the reduce emitters, if it is one pass."""
        return Geometry(self.by_line, self.stages[0], self.by_element)

    def may_overwrite(self, storage: Storage) -> bool:
        """Whether an output can take an input's place, since each element is read only by the thread that writes it."""
        if all(storage != each for _, each in self.by_element.outputs):
            return False
        address = linearize(self.position, self.frame.dims)
        places = [place for value, place in self.reads if self.fusion.sources.get(value) == storage]
        places.append(reshaped(self.position, self.frame.dims, storage.shape.dims))
        # The column emitter's tiles overlap.
        is_read_again = self.across or (self.is_one_pass and not self.geometry.has_whole_rows)
        return not is_read_again and all(storage.address(place) == address for place in places)


_UNHELD = mhlo.MovementOp | mhlo.ConstantOp | mhlo.IotaOp


def _words(values: Iterable[ir.Value]) -> int:
    return sum(max(shape_of(value).element.itemsize // 4, 1) for value in values)


def is_plain(fusion: FusionView) -> bool:
    """Whether the other emitters make all the outputs together, with each large reduce computed once."""
    if any(storage.shape.size != fusion.shape.size for _, storage in fusion.outputs):
        return False
    heroes = [op for op in fusion.own_ops if is_hero(op)]
    are_siblings = all(isinstance(op, mhlo.ReduceOp) and op.is_sibling_of(heroes[0]) for op in heroes)
    return not heroes or ((are_siblings or len(heroes) == 1) and all(op in fusion.used_in_place for op in heroes))


def find_chains(fusion: FusionView) -> Iterator[Chain]:
    """The ways to see a fusion as a chain, those along rows first."""
    heroes = [op for op in fusion.own_ops if is_hero(op)]
    if any(isinstance(op, mhlo.UpdatingOp) for op in fusion.own_ops) or not all(map(_may_join, heroes)):
        return
    frames = list(dict.fromkeys(map(Frame.of, heroes)))
    frames += [replace(frame, reduces_last=True) for frame in frames if len(frame.dims) == 2]
    for frame in sorted(dict.fromkeys(frames), key=lambda frame: not frame.reduces_last):
        if (chain := _chain_in(fusion, frame, heroes)) is not None:
            yield chain


def _may_join(op: ir.OpView) -> bool:
    return (
        isinstance(op, mhlo.ReduceOp) and op.shape.size > 0 and (is_commutative(op) or position_operand(op) is not None)
    )


def _chain_in(fusion: FusionView, frame: Frame, heroes: list[mhlo.ReduceOp]) -> Chain | None:
    across = [op for op in heroes if Frame.of(op) != frame]
    crosswise = Frame(frame.dims, False) if len(frame.dims) == 2 and frame.reduces_last else None
    if not all(Frame.of(op) == crosswise and is_commutative(op) for op in across):
        return None

    # How many stages come before each value, and whether it needs a reduce across the lines.
    depths: dict[ir.Value, int] = {}
    comes_last: set[ir.Value] = set()
    stages: list[list[mhlo.ReduceOp]] = []
    for op in fusion.own_ops:
        operands = used_values(op)
        depth, is_late = max((depths.get(each, 0) for each in operands), default=0), not comes_last.isdisjoint(operands)
        if is_hero(op) and is_late:
            return None
        if op in across:
            depth, is_late = 0, True
        elif is_hero(op):
            stages += [[]] * (depth == len(stages))
            stages[depth].append(op)
            depth += 1
        depths.update(dict.fromkeys(op.results, depth))
        comes_last.update(op.results if is_late else ())

    by_element, by_line, by_step = views = [replace(fusion, outputs=[]) for _ in range(3)]
    for value, storage in fusion.outputs:
        size, depth = storage.shape.size, depths.get(value, 0)
        if size in (prod(frame.dims), frame.lines) and value not in comes_last:
            (by_line if size == frame.lines else by_element).outputs.append((value, storage))
        elif size == frame.length and across and not depth:
            by_step.outputs.append((value, storage))
        else:
            return None
    if across and not (by_step.outputs and all(op in by_step.used_in_place for op in across)):
        return None

    chain = Chain(fusion, frame, any_position(frame.dims), stages, across, *views)
    for value, place in chain.reads:
        source = fusion.sources.get(value)
        if source is None and is_hero(producer(value)) and not chain.is_own(value, place):
            return None
        is_large = source is not None and 2 * source.shape.size >= prod(frame.dims)
        if source and is_large and strides_along(source.address(place), chain.position)[-1] > MAX_STRIDE:
            return None
    return chain

"""The elemental emitter: the value of any op at a position. All other emitters get their inputs through it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import gcd

from mlir import ir

from hlokit.dialects import lmhlo, mhlo
from hlokit.dialects.diagnostics import op_error
from hlokit.dialects.literals import dense_values
from hlokit.dialects.shapes import Dims, ElementType, integer_for, shape_of
from hlokit.dialects.traversal import producer, terminator
from hlokit.lowering.combiners import accumulator_type
from hlokit.lowering.emitters.fusion_view import FusionView, is_hero
from hlokit.lowering.emitters.kernel import Kernel, Locals
from hlokit.lowering.emitters.memory import Buffer, Storage, Window
from hlokit.lowering.emitters.registers import Reg, constant, from_lanes, select
from hlokit.lowering.emitters.scalar_control_flow import emit_control_flow
from hlokit.lowering.emitters.scalar_ops import lower_elementwise
from hlokit.lowering.index import Condition, Index, as_index, lane
from hlokit.lowering.positions import (
    Position,
    Read,
    clamped,
    index_positions,
    last_starts,
    linearize,
    offset_by,
    operand_reads,
    pad_source,
    pieces,
    position_in_window,
    reduce_input_position,
    reduced_dims,
    replaced,
    reshaped,
)

# A warp covers 32 vectors. If a run is this many long, most warps lie inside it and can skip the code for its ends.
LONG_RUN_VECTORS = 64
NESTED_UNROLL = 8


@dataclass(frozen=True)
class Elemental:
    """Emits each value at each position once, for as long as that code dominates the insertion point.

    A position may have lanes. The value then is a vector, or a single element if all lanes have the same.
    """

    kernel: Kernel
    fusion: FusionView
    # Set inside a combiner: its arguments, whose lanes its values have whatever their position.
    arguments: tuple[Reg, ...] = ()
    # With those, the combiner, and what computes the values that it captures: they round, and its own do not.
    body: ir.Block | None = None
    outer: "Elemental | None" = None

    def at(self, value: ir.Value, position: Position) -> Reg:
        pending = [(value, position)]  # A stack of our own, since chains of ops outgrow Python's.
        while pending:
            read = pending[-1]
            if self._known(read) is not None:
                pending.pop()
                continue
            if storage := self.fusion.sources.get(read[0]):
                self.provide(*read, self.load(storage, storage.address(read[1])))
                continue
            if (pinned := self._pinned(read[0])) is not None:
                self.provide(*read, pinned)
                continue
            if self.outer and not _is_inside(read[0], self.body):
                self.provide(*read, self.outer.at(*read))
                continue
            op = read[0].owner
            needs = operand_reads(op, read[1]) if _reads_plainly(op) else []
            operands = [self._known(each) for each in needs]
            missing = [each for each, found in zip(needs, operands, strict=True) if found is None]
            if missing:
                pending += reversed(missing)
            else:
                with op.location:
                    self._emit(op, read[1], operands)
        return self._known((value, position))

    def provide(self, value: ir.Value, position: Position, result: Reg) -> None:
        """Say what a value is at a position, where another emitter has worked it out."""
        self.kernel.remember((self.arguments, value, position), result.to(self.held_as(value)))

    def store_outputs(self, position: Position) -> None:
        """All outputs are computed before any is stored, since one may overwrite an input."""
        roots = self.fusion.roots(position)
        results = [self.at(*root) for root in roots]
        for (_, storage), (_, place), result in zip(self.fusion.outputs, roots, results, strict=True):
            self.store(storage, place, result)

    def store(self, storage: Storage, position: Position, value: Reg) -> None:
        if isinstance(storage, Window):
            position = offset_by(position, self._starts(storage.starts, storage.whole.shape.dims, storage.shape.dims))
            storage = storage.whole
        storage.buffer(self.kernel).store(storage.address(position), value)

    def load(self, storage: Storage, address: Index, held: Reg | None = None) -> Reg:
        """Elements of an input. `held` says what they are, if they are on chip already."""
        return self.kernel.once(
            (storage, address), lambda: storage.load(self.kernel, address) if held is None else held
        )

    def pin(self, results: Mapping[ir.Value, Reg]) -> None:
        """Give the results of ops that another emitter has run, for whichever position they are read at."""
        for value, result in results.items():
            self.kernel.remember(("pinned", value), result.to(shape_of(value).element))
            if result.lanes > 1:
                self.kernel.remember("pinned lanes", True)

    def finish(self, results: Mapping[ir.Value, Reg], position: Position) -> None:
        """Hand the rest of the fusion the results at a position, of ops that `used_in_place` has found."""
        self.pin(results)
        self.store_outputs(reshaped(position, shape_of(next(iter(results))).dims, self.fusion.shape.dims))

    def stage(self, op: mhlo.GatherOp, slab: Buffer, fixed: int) -> None:
        """Say that a gather is to read its operand, but for the first `fixed` dimensions, from shared memory."""
        self.kernel.remember(("staged", op.result), (slab, fixed))

    def combine(self, op: mhlo.CombiningOp, lhs: Sequence[Reg], rhs: Sequence[Reg]) -> list[Reg]:
        """Apply an op's combiner. Its results have their accumulator types."""
        return self.call(op.body, (*lhs, *rhs))

    def call(self, body: ir.Block, arguments: Sequence[Reg]) -> list[Reg]:
        """Run a block of scalars on each lane of its arguments."""
        inner = Elemental(self.kernel, self.fusion, tuple(arguments), body, self)
        lanes = inner._lanes(())
        if lanes > 1 and any(len(each.regions) or any(r.type.rank for r in each.results) for each in body.operations):
            by_lane = [self.call(body, [each[place] for each in arguments]) for place in range(lanes)]
            return list(map(from_lanes, zip(*by_lane, strict=True)))
        for argument, value in zip(body.arguments, arguments, strict=True):
            inner.provide(argument, (), value)
        return [inner.at(result, ()) for result in terminator(body).operands]

    def _known(self, read: Read) -> Reg:
        return self.kernel.recall((self.arguments, *read))

    def held_as(self, value: ir.Value) -> ElementType:
        element = shape_of(value).element
        return accumulator_type(element) if self.arguments else element

    def _lanes(self, position: Position) -> int:
        return max([1, *(index.lanes for index in position), *(value.lanes for value in self.arguments)])

    def _pinned(self, value: ir.Value) -> Reg | None:
        return self.kernel.recall(("pinned", value))

    def _lanes_of(self, op: ir.OpView, position: Position) -> int:
        """A position that is clamped to a piece of size 1 loses its lanes, but a pinned value behind it does not."""
        if (lanes := self._lanes(position)) > 1 or not self.kernel.recall("pinned lanes"):
            return lanes
        reads = self.fusion.trace([(op.results[0], position)], lambda each: self._pinned(each.results[0]) is None)
        return max([1, *(pinned.lanes for value, _ in reads if (pinned := self._pinned(value)) is not None)])

    def _emit(self, op: ir.OpView, position: Position, operands: list[Reg]) -> None:
        if isinstance(op, mhlo.ReduceOp):
            results = self._nested_reduce(op, position)
        elif isinstance(op, mhlo.MapOp):
            results = self.call(op.body, [self.at(operand, position) for operand in op.operands])
        elif isinstance(op, mhlo.ControlFlowOp) and self.arguments:
            results = emit_control_flow(self, op)
        else:
            results = [self._compute(op, position, operands)]
        for value, result in zip(op.results, results, strict=True):
            self.provide(value, position, result)

    def _compute(self, op: ir.OpView, position: Position, operands: list[Reg]) -> Reg:
        match op:
            case mhlo.ElementwiseOp():
                return lower_elementwise(op, operands)
            case mhlo.ConstantOp():
                return constant(dense_values(op.value), op.shape.element)
            case mhlo.UninitializedOp():
                return constant(0, op.shape.element)
            case mhlo.IotaOp():
                return self.kernel.value(position[op.iota_dimension]).to(op.shape.element)
            case mhlo.ConcatenateOp():
                return self._concatenate(op, position)
            case mhlo.PadOp():
                return self._pad(op, position)
            case mhlo.MovementOp():
                return operands[0]
            case mhlo.DynamicSliceOp():
                starts = self._starts(op.starts, shape_of(op.operand).dims, op.slice_sizes)
                return self.at(op.operand, offset_by(position, starts))
            case mhlo.GatherOp():
                return self._gather(op, position)
        place = "inside a fusion, but as its root" if isinstance(op, mhlo.UpdatingOp) else "at this place in a fusion"
        raise op_error(
            op,
            f"is not supported {place}"
            if is_hero(op) or not isinstance(op, mhlo.ArrayOp) or isinstance(op, mhlo.UpdatingOp)
            else "has no emitter, and no pass has expanded it",
        )

    def _starts(self, starts: Sequence[ir.Value], dims: Dims, sizes: Dims) -> Position:
        return tuple(
            self._start(start, (), whole - size) for start, whole, size in zip(starts, dims, sizes, strict=True)
        )

    def _start(self, indices: ir.Value, position: Position, last: int) -> Index:
        """An index from the program, clamped to [0, last]."""
        known = mhlo.splat_value(indices)
        if known is not None or last == 0:
            return as_index(int(known or 0)).clamp(0, last)
        start = self.at(indices, position)
        start = start.maximum(0).minimum(min(last, start.element.highest))
        return self.kernel.index(start.to(integer_for(last)), 0, last)

    def _gather(self, op: mhlo.GatherOp, position: Position) -> Reg:
        if 0 in op.operand_dims:
            return constant(0, op.shape.element)
        source, last = list(position_in_window(op, position)), last_starts(op)
        for dimension, place in index_positions(op, position).items():
            key = "start", self.arguments, op.indices, place, last[dimension]
            source[dimension] += self.kernel.once(key, partial(self._start, op.indices, place, last[dimension]))
        if staged := self.kernel.recall(("staged", op.result)):
            slab, fixed = staged
            return slab.load(linearize(source[fixed:], op.operand_dims[fixed:]))
        return self.at(op.operand, tuple(source))

    def _nested_reduce(self, op: mhlo.ReduceOp, position: Position) -> list[Reg]:
        """One loop for each reduced dimension, all in this thread."""
        initial = [self.at(init, ()) for init in op.init_values]
        own_lanes = self._lanes_of(op, position)
        totals = Locals(self.kernel, [each.to(accumulator_type(each.element)) for each in initial], own_lanes)
        dims = reduced_dims(op)
        # A short sum along the last dimension reads whole vectors, unless the lanes are in use already.
        has_vectors = op.length <= NESTED_UNROLL and len(op.input_dims) - 1 in op.dimensions
        run = gcd(dims[-1], 4) if has_vectors and own_lanes == 1 and not self.fusion.unrolls_fully else 1

        def visit(reduced: Position, unroll: int) -> None:
            if len(reduced) == len(dims):
                source = reduce_input_position(op, position, reduced)
                values = [self.at(array, source) for array in op.arrays]
                for each in [[value[place] for value in values] for place in range(run)] if run > 1 else [values]:
                    totals.set(self.combine(op, totals.get(), each))
                return
            inner_count = op.shape.with_dims(dims[len(reduced) + 1 :]).size
            lanes = run if len(reduced) == len(dims) - 1 else 1
            for index in self.kernel.loop(dims[len(reduced)] // lanes, max(unroll // max(inner_count * lanes, 1), 1)):
                visit((*reduced, index * lanes + lane(lanes)), unroll)

        unroll = self.fusion.unroll_limit(op.length if op.length <= 2 * NESTED_UNROLL else NESTED_UNROLL)
        visit((), op.length if self.fusion.unrolls_fully else unroll)
        return totals.get()

    def _pad(self, op: mhlo.PadOp, position: Position) -> Reg:
        inside, source = pad_source(op, position)
        dims, padding = shape_of(op.operand).dims, self.at(op.padding_value, ())
        runs = [size for size, index in zip(dims, position, strict=True) if index.lanes > 1]

        def operand(holds: bool) -> Reg:
            return self.at(op.operand, source if holds else clamped(source, dims))

        return self._choose(op, position, inside, operand, lambda _: padding, min(runs, default=0))

    def _concatenate(self, op: mhlo.ConcatenateOp, position: Position) -> Reg:
        axis, parts = op.dimension, pieces(op)
        index = position[axis]
        sizes = [shape_of(operand).dims[axis] for operand, _ in parts]
        if len(set(sizes)) == 1:
            # Pieces that are made from the same elements, as the halves of a rotation are, share their loads.
            within = replaced(position, axis, index % sizes[0])
            first, *others = (set(self.fusion.accesses([(operand, within)])) for operand, _ in parts)
            if all(loads == first for loads in others):
                result = self.at(parts[0][0], within)
                for operand, start in parts[1:]:
                    result = select(self.kernel.truth(index >= start), self.at(operand, within), result)
                return result

        def among(first: int, stop: int, holds: bool) -> Reg:
            """A binary search. `holds` says that the index is known to lie in these pieces, in every lane."""
            if stop - first == 1:
                operand, start = parts[first]
                offset = index - start if holds else (index - start).clamp(0, sizes[first] - 1)
                return self.at(operand, replaced(position, axis, offset))
            middle = (first + stop) // 2
            return self._choose(
                op,
                position,
                index < parts[middle][1],
                lambda also: among(first, middle, holds and also),
                lambda also: among(middle, stop, holds and also),
                sum(sizes[first:stop]) // (stop - first) * holds,
                opposite=index >= parts[middle][1],
            )

        return among(0, len(parts), True)

    def _choose(
        self,
        op: mhlo.ArrayOp,
        position: Position,
        condition: Condition,
        on_true: Callable[[bool], Reg],
        on_false: Callable[[bool], Reg],
        run: int,
        opposite: Condition | None = None,
    ) -> Reg:
        """One of two values. Each is told whether its case holds in all lanes; if not, it must clamp its reads."""
        if condition.always or condition.never:
            return (on_true if condition.always else on_false)(True)
        kernel, result = self.kernel, self.kernel.local(self.held_as(op.result), self._lanes_of(op, position))

        def blend() -> Reg:
            return select(kernel.truth(condition), on_true(False), on_false(False))

        def first_that_holds(
            cases: list[tuple[Condition, Callable[[bool], Reg]]], otherwise: Callable[[], Reg]
        ) -> None:
            if not cases:
                result.set(otherwise())
                return
            for holds in kernel.branches(cases[0][0]):
                if holds:
                    result.set(cases[0][1](True))
                else:
                    first_that_holds(cases[1:], otherwise)

        everywhere, nowhere = condition.in_all_lanes(), None if opposite is None else opposite.in_all_lanes()
        if condition.lanes == 1:
            first_that_holds([(condition, on_true)], lambda: on_false(True))
        elif everywhere is not None and run >= LONG_RUN_VECTORS * condition.lanes:
            first_that_holds([(everywhere, on_true), *([] if nowhere is None else [(nowhere, on_false)])], blend)
        else:
            return blend()
        return result.get()


def _is_inside(value: ir.Value, body: ir.Block) -> bool:
    block = value.owner if (op := producer(value)) is None else op.operation.block
    while block != body and not isinstance(block.owner.operation.opview, mhlo.FusionOp | lmhlo.FusionOp):
        block = block.owner.operation.block
    return block == body


def _reads_plainly(op: ir.OpView) -> bool:
    """Whether the op reads each operand once, at a position that follows from its own."""
    is_conditional = isinstance(op, mhlo.ConcatenateOp | mhlo.PadOp)
    return isinstance(op, mhlo.ElementwiseOp | mhlo.MovementOp) and not is_conditional

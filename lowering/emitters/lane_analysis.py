"""Whether a loop falls into lanes that need nothing from each other, so that a thread can run each to its end."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import accumulate
from math import gcd
from operator import mul

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.shapes import Shape, shape_of
from hlokit.dialects.traversal import blocks_of, body_ops, producer, terminator
from hlokit.lowering.combiners import simple_ops
from hlokit.lowering.emitters.fusion_view import FusionView
from hlokit.lowering.emitters.nesting import deepest, depth_of
from hlokit.lowering.formulas import Formulas
from hlokit.lowering.index import Index, IndexLike, variable
from hlokit.lowering.loops import slices_of, stacking_update
from hlokit.lowering.positions import ZERO, Position, Read, delinearize, linearize, pad_source

MAX_SHARED_SIZE = 4  # State this small, such as a counter or a random key, has a copy in each thread.
MAX_STATE_WORDS = 64
MAX_WORK = 1536  # Ops for each lane in one iteration. They are all unrolled.
MAX_NESTED_OPS = 48  # Keeps the emitter within Python's stack.
MAX_NESTED_BRANCHES = 5  # Each emits anew what the work counts once.
_SIMPLE = mhlo.ElementwiseOp | mhlo.MovementOp | mhlo.ConstantOp | mhlo.IotaOp
_INDEXING = mhlo.DynamicSliceOp | mhlo.GatherOp | mhlo.ReduceOp | mhlo.MapOp


@dataclass(frozen=True)
class Split:
    """An array as [lanes, components], or as [components, lanes] if `is_planar`. With one lane, all threads have it."""

    shape: Shape
    lanes: int
    is_planar: bool = False

    @property
    def components(self) -> int:
        return self.shape.size // self.lanes

    def position(self, lane: Index, component: IndexLike) -> Position:
        lane = lane if self.lanes > 1 else ZERO
        return delinearize(
            lane + component * self.lanes if self.is_planar else lane * self.components + component, self.shape.dims
        )

    def lane_and_component(self, address: Index) -> tuple[Index, Index]:
        if self.is_planar:
            return address % self.lanes, address // self.lanes
        return address // self.components, address % self.components


@dataclass(frozen=True)
class LaneLoop:
    op: mhlo.WhileOp
    lanes: int
    carried: dict[int, Split]  # By their places in the state.
    stacked: dict[int, tuple[mhlo.DynamicUpdateSliceOp, Split]]
    predicate: ir.Value  # For all lanes, or for each.
    work: int = 0  # The ops of one lane in one iteration.
    elements: Counter[ir.Value] = field(default_factory=Counter)  # How many of each value those compute.

    def reads(self, lane: Index) -> list[tuple[Split, Read]]:
        """What one iteration computes, each with how the array that it is for is split."""
        returned = terminator(blocks_of(self.op)[1]).operands
        arrays = [(returned[place], split) for place, split in self.carried.items()]
        for update, split in self.stacked.values():
            arrays += [(update.update, split), *((start, Split(shape_of(start), 1)) for start in update.starts)]
        arrays.append((self.predicate, Split(shape_of(self.predicate), shape_of(self.predicate).size)))
        return [
            (split, (value, split.position(lane, each))) for value, split in arrays for each in range(split.components)
        ]


def find_lanes(op: mhlo.WhileOp) -> LaneLoop | None:
    condition, body = blocks_of(op)
    found = {place: stacking_update(op, place) for place in range(len(op.operands))}
    updates = {place: update for place, update in found.items() if update is not None}
    predicate = _own_predicate(op) or terminator(condition).operands[0]
    skipped = {each.result for each in updates.values()} | {terminator(condition).operands[0]} - {predicate}
    ops = [each for block in (condition, body) for each in body_ops(block) if skipped.isdisjoint(each.results)]
    if not all(isinstance(each, _SIMPLE | _INDEXING) for each in ops) or not all(map(_keeps_lanes, updates.values())):
        return None
    if deepest(ops, lambda each: depth_of(each) > 0 and not isinstance(each, mhlo.ReshapeOp)) > MAX_NESTED_OPS:
        return None
    shapes = [shape_of(updates[place].update if place in updates else each) for place, each in enumerate(op.operands)]
    if not shapes or not all(shape.size for shape in shapes):
        return None
    large = [shape for shape in shapes if shape.size > MAX_SHARED_SIZE]
    common, dims = gcd(*(shape.size for shape in large)), large[0].dims if large else ()
    counts = {count for sizes in (dims, dims[::-1]) for count in accumulate(sizes, mul) if common % count == 0}
    # Lanes that stop at different times can share no state, and must be those that the predicate is for.
    batch = shape_of(predicate).size
    shared_size = MAX_SHARED_SIZE if batch == 1 else 0
    for lanes in sorted({max(common, 1), 1, *counts}, reverse=True) if batch == 1 else [batch]:
        if sum(_work(each) * max(each.shape.size // lanes, 1) for each in ops) > MAX_WORK:
            continue  # Even if no lane repeats what another does.
        for is_planar in (False, True) if batch == 1 else [False]:
            splits = [Split(shape, lanes if shape.size > shared_size else 1, is_planar) for shape in shapes]
            carried = {place: split for place, split in enumerate(splits) if place not in updates}
            words = sum(split.components * max(split.shape.element.itemsize // 4, 1) for split in splits)
            loop = LaneLoop(
                op, lanes, carried, {place: (updates[place], splits[place]) for place in updates}, predicate
            )
            if words <= MAX_STATE_WORDS and (traced := _traced(loop)):
                return traced
    return None


def _work(op: ir.OpView) -> int:
    """For one element."""
    if isinstance(op, mhlo.MovementOp | mhlo.ConstantOp | mhlo.IotaOp):
        return 0
    return op.length if isinstance(op, mhlo.ReduceOp) else 1


def _keeps_lanes(update: mhlo.DynamicUpdateSliceOp) -> bool:
    """Whether an element of the array is only ever touched by one lane."""
    extents = zip(update.starts, shape_of(update.update).dims, update.shape.dims, strict=True)
    is_read = slices_of(update)
    return all(
        size in (1, whole) or (not is_read and mhlo.splat_value(start) is not None) for start, size, whole in extents
    )


def _traced(loop: LaneLoop) -> LaneLoop | None:
    """The loop with what a lane computes counted. None if that is too much, or needs another lane's state."""
    lane, blocks = variable(0, loop.lanes - 1), blocks_of(loop.op)
    splits = {block.arguments[place]: split for block in blocks for place, split in loop.carried.items()}
    for update, split in loop.stacked.values():
        if slices_of(update) and split.lanes < loop.lanes:
            return None
        splits |= {each.result: split for each in slices_of(update)}
    inside, reads = FusionView([], {}, [], unrolls_fully=True), loop.reads(lane)
    work, computed, branching = 0, set[Read](), set[ir.Value]()
    for is_shared in False, True:
        roots = [read for split, read in reads if (split.lanes == 1) == is_shared]
        for value, position in inside.trace(roots, lambda op: op.operation.block in blocks):
            op = producer(value)
            if op is not None and op.operation.block in blocks and (value, position) not in computed:
                computed.add((value, position))
                branching.update([value] if _branches(op, position) else ())
                if (work := work + _work(op)) > MAX_WORK:
                    return None
            if value not in splits or splits[value].lanes == 1:
                continue
            if is_shared or splits[value].lane_and_component(linearize(position, shape_of(value).dims))[0] != lane:
                return None
    ops = (op for block in blocks for op in body_ops(block))
    if branching and deepest(ops, lambda op: op.results[0] in branching) > MAX_NESTED_BRANCHES:
        return None
    return replace(loop, work=work, elements=Counter(value for value, _ in computed))


def _branches(op: ir.OpView, position: Position) -> bool:
    """Whether it is only at run time that an op can tell which operand an element comes from."""
    if isinstance(op, mhlo.PadOp):
        inside, _ = pad_source(op, position)
        return not (inside.always or inside.never)
    return isinstance(op, mhlo.ConcatenateOp) and bool(position[op.dimension].terms)


def _own_predicate(op: mhlo.WhileOp) -> ir.Value | None:
    """For a batched loop, which runs until no lane wants to, and leaves alone those that do not: whether each does."""
    condition, body = blocks_of(op)
    test = producer(terminator(condition).operands[0])
    if not isinstance(test, mhlo.ReduceOp) or simple_ops(test) != ["or"] or mhlo.splat_value(test.init_values[0]) != 0:
        return None
    if not test.length:
        return None
    state = {each: place for block in (condition, body) for place, each in enumerate(block.arguments)}
    formulas = Formulas().of([*body_ops(condition), *body_ops(body)], state)
    wanted, lanes = formulas.get(test.arrays[0]), shape_of(test.arrays[0]).size
    for argument, value in zip(body.arguments, terminator(body).operands, strict=True):
        choice, split = producer(value), Split(shape_of(value), lanes)
        if not isinstance(choice, mhlo.SelectOp) or choice.on_false != argument or split.shape.size % lanes:
            return None
        lane = variable(0, lanes - 1)
        position = split.position(lane, variable(0, split.components - 1)) if choice.predicate.type.rank else ()
        *_, (mask, place) = FusionView([], {}, []).trace(
            [(choice.predicate, position)],
            lambda op: isinstance(op, mhlo.BroadcastInDimOp | mhlo.ReshapeOp) and formulas.get(op.result) != wanted,
        )
        if formulas.get(mask, mask) != wanted or linearize(place, shape_of(mask).dims) != lane:
            return None
    return test.arrays[0]

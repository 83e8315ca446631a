"""The passes that take loops off the host."""

from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import TypeGuard

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.declaration import Int
from hlokit.dialects.shapes import shape_of
from hlokit.dialects.traversal import (
    blocks_of,
    body_ops,
    clone_ops,
    is_used,
    producer,
    replace_op,
    terminator,
    used_values,
    walk,
)
from hlokit.lowering.emitters.fusion_view import is_hero
from hlokit.lowering.emitters.kernel import SECTOR_BYTES
from hlokit.lowering.emitters.lane_analysis import LaneLoop, find_lanes
from hlokit.lowering.loops import counters, holds_loop, is_filled, slices_of, stacking_update, trip_count
from hlokit.lowering.mhlo.dce import remove_dead_ops
from hlokit.lowering.mhlo.fusion_cost import MAX_COPIED_OPS, is_free
from hlokit.lowering.mhlo.simplify import Simplify
from hlokit.lowering.mhlo.window_expanders import ScatterExpander
from hlokit.lowering.pass_manager import Pass


def host_loops(module: ir.Module) -> list[mhlo.WhileOp]:
    return [op for op in walk(module.operation) if isinstance(op, mhlo.WhileOp) and mhlo.holds_instructions(op)]


@dataclass(frozen=True)
class HoistInvariants(Pass, name="hlo-hoist-invariants"):
    """Compute before a loop the large reduces, products, scans, sorts and scatters that are the same in each iteration.

    Cheaper ops stay, where they fuse with what reads them.

    Requires: what never changes is out of the loop's state, as after `hlo-simplify-control-flow`.
    """

    def run(self, module: ir.Module) -> None:
        for op in host_loops(module):  # Inner loops come first, so an op can leave several.
            for block in blocks_of(op):
                _hoist(op, block)
        remove_dead_ops(module.operation)


def _hoist(loop: mhlo.WhileOp, block: ir.Block) -> None:
    varying, invariant = set(block.arguments), []
    for op in body_ops(block):
        if isinstance(op, mhlo.ArrayOp) and varying.isdisjoint(used_values(op)) and not holds_loop(op):
            invariant.append(op)
        else:
            varying.update(op.results)
    if costly := [op for op in invariant if is_hero(op) or isinstance(op, mhlo.ScatterOp)]:
        copies: dict[ir.Value, ir.Value] = {}
        with ir.InsertionPoint(loop):
            clone_ops(invariant, copies)
        for op in costly:
            replace_op(op, [copies[result] for result in op.results])


def _moves_whole_rows(op: ir.OpView | None) -> TypeGuard[mhlo.TransposeOp]:
    """Such a transpose costs nothing inside a loop."""
    if not isinstance(op, mhlo.TransposeOp) or op.permutation[-1:] != (op.shape.rank - 1,):
        return False
    return op.shape.dims[-1] * op.shape.element.itemsize >= SECTOR_BYTES


@dataclass(frozen=True)
class TransposeLoopOutputs(Pass, name="hlo-transpose-loop-outputs"):
    """Have a loop store its slices where a transpose after it would move them, if that moves whole rows.

    JAX puts such a transpose after a scan over anything but the first dimension.

    Requires: no tuples.
    """

    def run(self, module: ir.Module) -> None:
        for op in host_loops(module):
            for place, result in enumerate(op.results):
                users, update = [use.owner.opview for use in result.uses], stacking_update(op, place)
                if len(users) == 1 and _moves_whole_rows(users[0]) and update and not slices_of(update):
                    _store_transposed(op, place, update, users[0])


def _store_transposed(op: mhlo.WhileOp, place: int, update: mhlo.DynamicUpdateSliceOp, user: mhlo.TransposeOp) -> None:
    order = user.permutation
    with ir.InsertionPoint(op), user.location:
        op.operands[place] = mhlo.transpose(op.operands[place], order)
    for state in op.results, *(block.arguments for block in blocks_of(op)):
        state[place].set_type(user.result.type)
    with ir.InsertionPoint(update), update.location:
        piece, starts = mhlo.transpose(update.update, order), [update.starts[each] for each in order]
        replace_op(update, [mhlo.dynamic_update_slice(update.operand, piece, starts)])
    replace_op(user, [op.results[place]])


@dataclass(frozen=True)
class CountLoops(Pass, name="hlo-count-loops"):
    """Record how often each loop runs, where that is known, and stop initialising the arrays that it fills.

    Counters step last, when nothing needs their old values any more, so that they can be updated in place.

    Requires: no tuples. It should follow `hlo-cse`, which would make two loops share one uninitialised array.
    """

    def run(self, module: ir.Module) -> None:
        for op in host_loops(module):
            end = terminator(blocks_of(op)[1])
            for stepped in (end.operands[place] for place in counters(op)):
                if len(list(stepped.uses)) == 1:
                    stepped.owner.move_before(end)
            if (count := trip_count(op)) is None:
                continue
            op.attributes["trip_count"] = Int().encode(count)
            for place in [place for place in range(len(op.operands)) if is_filled(op, place)]:
                with ir.InsertionPoint(op), op.location:
                    op.operands[place] = mhlo.uninitialized(shape_of(op.operands[place]))
        remove_dead_ops(module.operation)


@dataclass(frozen=True)
class FuseLoops(Pass, name="hlo-fuse-loops"):
    """Make each loop whose lanes are independent a fusion, and so one kernel, together with what it alone reads.

    Requires: no tuples.
    """

    def run(self, module: ir.Module) -> None:
        for op in host_loops(module):
            if any(map(is_used, op.results)) and (loop := find_lanes(op) or _lanes_without_scatters(op)) is not None:
                _fuse(loop)
        remove_dead_ops(module.operation)


def _lanes_without_scatters(op: mhlo.WhileOp) -> LaneLoop | None:
    """JAX writes `x.at[i].set(row)` as a scatter. On the host that is the faster form, so a copy is tried as slices."""
    scatters = [each for each in body_ops(blocks_of(op)[1]) if isinstance(each, mhlo.ScatterOp)]
    if not scatters or any(map(holds_loop, scatters)):  # As slices, they combine an update even if it is dropped.
        return None
    with ir.InsertionPoint(op):
        copy = op.clone()
    for rewriter in ScatterExpander("simple"), Simplify():
        rewriter.run_inside(copy)
    remove_dead_ops(copy)
    if (loop := find_lanes(copy)) is not None:
        replace_op(op, copy.results)
    return loop


def _fuse(loop: LaneLoop) -> None:
    op = loop.op
    members, results = [*_producers(loop), op], [result for result in op.results if is_used(result)]
    inside = {result for member in members for result in member.results}
    inputs = list(dict.fromkeys(value for member in members for value in used_values(member) if value not in inside))

    def compute(*arguments: ir.Value) -> list[ir.Value]:
        mapping = dict(zip(inputs, arguments, strict=True))
        clone_ops(members, mapping)
        return [mapping[result] for result in results]

    with ir.InsertionPoint(op), op.location:
        for old, new in zip(results, mhlo.fusion(inputs, compute), strict=True):
            old.replace_all_uses_with(new)


def _producers(loop: LaneLoop) -> list[ir.OpView]:
    """In order, the ops before a loop that cost nothing, or whose elements it alone needs, each once."""
    op, count = loop.op, trip_count(loop.op) or 0
    slices = [each for each in body_ops(blocks_of(op)[1]) if isinstance(each, mhlo.DynamicSliceOp)]
    once = {
        each.operand
        for each in slices
        if loop.lanes * loop.elements[each.result] <= each.shape.size
        and each.shape.size * count == shape_of(each.operand).size
    }
    once.update(op.operands)
    found: dict[ir.Value, ir.OpView] = {}

    def visit(value: ir.Value, is_read_once: bool, depth: int) -> None:
        source = producer(value)
        if source is None or value in found or depth > MAX_COPIED_OPS // 4:
            return
        is_cheap = is_free(source) or isinstance(source, mhlo.BroadcastInDimOp | mhlo.SliceOp)
        keeps_place = isinstance(source, mhlo.ElementwiseOp | mhlo.ReshapeOp | mhlo.ReverseOp)
        is_own = is_read_once and len(list(value.uses)) == 1 and source.operation.block == op.operation.block
        if is_cheap or _moves_whole_rows(source) or (keeps_place and is_own):
            for operand in source.operands:
                visit(operand, is_own and not is_cheap and shape_of(operand).size == source.shape.size, depth + 1)
            found[value] = source

    for value in used_values(op):
        visit(value, value in once, 0)
    # The search may give up on a deep value, and find it later by a shorter path.
    order = TopologicalSorter({value: list(source.operands) for value, source in found.items()}).static_order()
    return [found[value] for value in order if value in found]

"""The first step of fusion: each op joins its consumers, so that the arrays between them never reach memory.

Ops are visited last to first, so all that consumes an op is already grouped. The op is then computed inside each of
those groups if that is cheap. Otherwise it is stored, by the first of them if that visits each element once.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from math import prod

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.shapes import Dims, shape_of
from hlokit.dialects.traversal import producer, used_values
from hlokit.lowering.emitters.fusion_view import is_hero
from hlokit.lowering.emitters.nesting import MAX_DEPTH, depth_of
from hlokit.lowering.emitters.scatter.dispatch import MAX_NARROW_ELEMENTS
from hlokit.lowering.mhlo.fusion_cost import MAX_FUSION_OPS, Recomputation, is_computed, is_free
from hlokit.lowering.mhlo.fusion_merging import Node
from hlokit.lowering.positions import Position, any_position, clamped, operand_reads, reshaped
from hlokit.runtime.description import DeviceDescription

MAX_INNER_LENGTH = 256  # A reduce that reads next to no memory may be this long, and still be a loop in its consumer.


@dataclass(eq=False)
class _Group:
    """A fusion to be. It runs at the place of its last op, and visits each `position` of `dims` once."""

    place: int
    dims: Dims
    position: Position
    ops: list[ir.OpView] = field(default_factory=list)  # Last to first.
    results: list[ir.Value] = field(default_factory=list)
    hero: ir.OpView | None = None
    why_stored: dict[ir.Value, str] = field(default_factory=dict)
    # What it reads through a pad or a concatenate. Along a dimension of size 1, the positions do not show that.
    under_condition: set[ir.Value] = field(default_factory=set)
    depths: dict[ir.Value, int] = field(default_factory=dict)  # Of what it reads, from its results.

    def depth_with(self, op: ir.OpView) -> int:
        return depth_of(op) + max(self.depths.get(each, 0) for each in op.results)

    @property
    def is_full(self) -> bool:
        return len(self.ops) >= MAX_FUSION_OPS


# For each group that needs an op: the positions at which it does, with how often each is evaluated.
_Demand = dict[_Group, dict[Position, float]]


def group_ops(ops: list[ir.OpView], target: DeviceDescription) -> list[Node]:
    """The groups, and the ops that are in none, in an order in which they can run."""
    groups = _Planner(ops, target).plan()
    nodes = {group.place: Node(group.ops[::-1], group.results[::-1], group.why_stored) for group in groups}
    nodes |= {place: Node([op], list(op.results)) for place, op in enumerate(ops) if not isinstance(op, mhlo.ArrayOp)}
    return [nodes[place] for place in sorted(nodes)]


class _Planner:
    def __init__(self, ops: list[ir.OpView], target: DeviceDescription) -> None:
        self.ops, self.target = ops, target
        self.demands: dict[ir.Value, _Demand] = defaultdict(lambda: defaultdict(dict))
        self.first_outside_use: dict[ir.Value, int] = {}
        self.recomputation = Recomputation(ops)
        self.updated_at: dict[ir.Value, int] = {}  # Where an op could overwrite a value, if nothing read it afterwards.

    def plan(self) -> list[_Group]:
        groups = []
        for place, op in reversed(list(enumerate(self.ops))):
            if not isinstance(op, mhlo.ArrayOp):
                self.first_outside_use.update(dict.fromkeys(used_values(op), place))
                continue
            demand = self.demand_for(op)
            must_precede = self.last_place_for(op)
            is_late = any(group.place >= must_precede for group in demand)
            # A library reads its operands from memory, and a reshape is all that it can see through.
            for group in (
                [] if _is_reshape(op) else [each for each in demand if isinstance(each.hero, mhlo.DotGeneralOp)]
            ):
                del demand[group]
                for result in op.results:
                    if self.demands[result].pop(group, None) is not None:
                        self.first_outside_use[result] = min(
                            self.first_outside_use.get(result, group.place), group.place
                        )
            outside_uses = [self.first_outside_use[each] for each in op.results if each in self.first_outside_use]
            objection = _why_in_memory(self.ops[min(outside_uses)]) if outside_uses else None
            if is_free(op) or not (objection := objection or self.objection(op, demand, is_late)):
                for group, positions in demand.items():
                    self.add(op, group, positions)
                demand = {}
            if not demand and not outside_uses:
                continue
            host = min(demand, key=lambda group: group.place, default=None)
            if host is None or min([*outside_uses, must_precede]) <= host.place or not _can_host(host, op, demand):
                host = _Group(place, op.shape.dims, any_position(op.shape.dims))
                groups.append(host)
            host.results += [
                result
                for result in reversed(list(op.results))
                if result in self.first_outside_use or (demand and self.demands[result].keys() - {host})
            ]
            host.why_stored |= dict.fromkeys(op.results, objection or "")
            host.hero = op if is_hero(op) else host.hero
            self.add(op, host, {reshaped(host.position, host.dims, op.shape.dims): op.shape.size})
        return groups[::-1]

    def last_place_for(self, op: mhlo.ArrayOp) -> int:
        """A small part of an array is read before the array is updated, since storing it costs less than a copy."""
        limit = len(self.ops)
        for value in used_values(op):
            while (
                isinstance(view := producer(value), mhlo.ReshapeOp | mhlo.TransposeOp) and value not in self.updated_at
            ):
                value = view.operand
            if value in self.updated_at and 2 * op.shape.size <= shape_of(value).size:
                limit = min(limit, self.updated_at[value])
        return limit

    def demand_for(self, op: mhlo.ArrayOp) -> _Demand:
        merged: _Demand = defaultdict(dict)
        for result in op.results:
            for group, positions in self.demands[result].items():
                merged[group].update(positions)
        return merged

    def objection(self, op: mhlo.ArrayOp, demand: _Demand, is_late: bool) -> str | None:
        """Why not to compute an op inside each group that needs it."""
        if is_late:
            return "it reads a small part of an array that is updated in place before it is needed"
        if isinstance(op, mhlo.UpdatingOp):
            return "it updates an array in memory"
        if any(group.is_full for group in demand):
            return f"a fusion that needs it has reached the limit of {MAX_FUSION_OPS} ops"
        if any(group.depth_with(op) > MAX_DEPTH for group in demand):
            return "a fusion that needs it nests as many reduces, pieces, gathers and reshapes as one may"
        evaluations = [count for positions in demand.values() for count in positions.values()]
        if is_hero(op):
            nests = evaluations == [op.shape.size] and len(demand) == 1 and self.may_nest(op, *demand)
            return None if nests else "it has an emitter of its own, and is computed only once"
        return self.recomputation.objection(op, [partial(self.needs, group, op) for group in demand], evaluations)

    def needs(self, group: _Group, op: mhlo.ArrayOp, value: ir.Value) -> bool:
        """Whether the ops that a group has so far read as large a share of a value as they do of an op."""

        def share(array: ir.Value) -> float:
            return min(sum(self.demands[array].get(group, {}).values()) / max(shape_of(array).size, 1), 1)

        return share(value) >= max(map(share, op.results))

    def may_nest(self, op: mhlo.ArrayOp, group: _Group) -> bool:
        """Whether a reduce is best made by the threads of a scatter or another reduce, each as it needs a result."""
        if (
            not isinstance(op, mhlo.ReduceOp)
            or op.length > MAX_INNER_LENGTH
            or 4 * op.shape.size < self.target.resident_threads
        ):
            return False
        has_outer = isinstance(group.hero, mhlo.ReduceOp) and group.hero.shape.size < op.shape.size
        return (has_outer or isinstance(group.ops[0], mhlo.ScatterOp)) and all(map(is_computed, op.arrays))

    def add(self, op: mhlo.ArrayOp, group: _Group, positions: dict[Position, float]) -> None:
        group.ops.append(op)
        if isinstance(op, mhlo.UpdatingOp):
            self.updated_at.update(dict.fromkeys(op.targets, group.place))
        for position, count in positions.items():
            for operand, source in operand_reads(op, position) if op.shape.size else ():
                repeats = op.length if isinstance(op, mhlo.ReduceOp) else 1.0
                if isinstance(op, mhlo.UpdatingOp) and operand not in op.targets:
                    repeats = shape_of(op.updates[0]).size / op.shape.size
                    if (
                        isinstance(op, mhlo.ScatterOp)
                        and operand == op.indices
                        and prod(op.window_sizes) <= MAX_NARROW_ELEMENTS
                    ):
                        repeats = prod(op.batch_dims) / op.shape.size
                if isinstance(op, mhlo.ConcatenateOp | mhlo.PadOp) and source:
                    # Under a condition it is emitted anew, so it must not count as one with a plain read.
                    source = clamped(source, shape_of(operand).dims)
                    repeats = min(1.0, shape_of(operand).size / op.shape.size)
                known = self.demands[operand][group]
                known[source] = max(known.get(source, 0), round(count * repeats))
        depth = group.depth_with(op)
        for operand in used_values(op):
            self.demands[operand].setdefault(group, {})  # An operand that is never read must still be defined.
            group.depths[operand] = max(group.depths.get(operand, 0), depth)
        if isinstance(op, mhlo.ConcatenateOp | mhlo.PadOp) or not group.under_condition.isdisjoint(op.results):
            group.under_condition.update(used_values(op))


def _why_in_memory(user: ir.OpView) -> str:
    if isinstance(user, mhlo.ArrayOp):
        return "a matrix product reads its operands from memory"
    name = user.operation.name
    return "it is returned" if name.endswith(".return") else f"'{name}' takes it from memory"


def _is_reshape(op: ir.OpView) -> bool:
    return isinstance(op, mhlo.ReshapeOp)


def _can_host(group: _Group, op: mhlo.ArrayOp, demand: _Demand) -> bool:
    """Whether a group computes each element of the op exactly once, on its way to its own results."""
    shape = op.shape
    if group.is_full or not shape.size or shape.with_dims(group.dims).size != shape.size:
        return False
    if group.depth_with(op) > MAX_DEPTH:
        return False
    if isinstance(op, mhlo.UpdatingOp) or isinstance(group.ops[0], mhlo.UpdatingOp):
        return False
    if isinstance(op, mhlo.DotGeneralOp) and (len(group.results) > 1 or not all(map(_is_reshape, group.ops))):
        return False
    if is_hero(op) and not group.under_condition.isdisjoint(op.results):
        return False
    if is_hero(op) and group.hero is not None:
        are_reduces = isinstance(op, mhlo.ReduceOp) and isinstance(group.hero, mhlo.ReduceOp)
        if not (are_reduces and op.is_sibling_of(group.hero)):
            return False
    return demand[group] == {reshaped(group.position, group.dims, shape.dims): shape.size}

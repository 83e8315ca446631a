"""The second step of fusion: groups that read the same arrays, or each other's results, become one if that is cheaper.

That makes sibling and multi-output fusions, and chains of reductions.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from math import prod

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.shapes import row_major, shape_of
from hlokit.dialects.traversal import used_values
from hlokit.lowering.emitters.chain_analysis import is_plain
from hlokit.lowering.emitters.chain_plan import plan_chain
from hlokit.lowering.emitters.fusion_view import FusionView, is_hero
from hlokit.lowering.emitters.memory import Storage
from hlokit.lowering.emitters.nesting import MAX_DEPTH, deepest
from hlokit.lowering.index import Atom, Index, Unknown
from hlokit.lowering.mhlo.fusion_cost import LAUNCH_BYTES, MAX_FUSION_OPS
from hlokit.lowering.positions import Read, any_position, reshaped
from hlokit.runtime.description import DeviceDescription

WINDOW = 24  # How far back a group looks. Moving work further would keep its inputs alive for long.
MAX_RESULTS = 16
MAX_ACCUMULATORS = 8  # More would take the registers that keep a reduction's loads in flight.
LONE_BLOCK_SPEED = 3  # A multiprocessor can stream about this many times its share of the bandwidth.
_REPEATS_WORK = "the later one reads the earlier one's result at other positions than where it is made"


@dataclass(eq=False)
class Node:
    """A fusion to be, with its ops in order, or an op such as a loop that is part of none."""

    ops: list[ir.OpView]
    results: list[ir.Value]
    why_stored: dict[ir.Value, str] = field(default_factory=dict)
    cost: float | None = None
    why_apart: list[tuple["Node", str]] = field(default_factory=list)  # From the earlier groups that were tried.
    merged_into: "Node | None" = None

    @cached_property
    def inputs(self) -> list[ir.Value]:
        inside = {result for op in self.ops for result in op.results}
        return list(dict.fromkeys(value for op in self.ops for value in used_values(op) if value not in inside))

    @cached_property
    def overwritten(self) -> set[ir.Value]:
        """What it could update in place, if nothing read that afterwards."""
        last = self.ops[-1]
        return set(last.targets if isinstance(last, mhlo.UpdatingOp) else () if self.is_fusion else self.inputs)

    @cached_property
    def read(self) -> frozenset[ir.Value]:
        """Its inputs. A set keeps their hashes, which are slow to get."""
        return frozenset(self.inputs)

    @cached_property
    def written(self) -> frozenset[ir.Value]:
        return frozenset(self.results)

    @property
    def is_fusion(self) -> bool:
        return isinstance(self.ops[0], mhlo.ArrayOp)

    @cached_property
    def may_merge(self) -> bool:
        is_open = self.is_fusion and not self.overwritten and all(shape_of(each).size for each in self.results)
        return is_open and all(isinstance(op, mhlo.ReduceOp) for op in self.ops if is_hero(op))

    def must_follow(self, other: "Node") -> bool:
        return not (other.written.isdisjoint(self.read) and self.overwritten.isdisjoint(other.read))


def merge_groups(nodes: list[Node], ops: list[ir.OpView], target: DeviceDescription) -> list[Node]:
    """`nodes` are in an order in which they can run, and so are those returned. The last is the block's terminator."""
    merger = _Merger(nodes, ops, target)
    for node in nodes:
        merger.done.append(node)
        place: int | None = len(merger.done) - 1
        while place is not None and merger.done[place].may_merge:
            place = merger.merge_with_earlier(place)
    return merger.done


class _Merger:
    def __init__(self, nodes: list[Node], ops: list[ir.OpView], target: DeviceDescription) -> None:
        self.target, self.done = target, list[Node]()
        self.places = {op.results[0]: place for place, op in enumerate(ops) if len(op.results)}
        self.readers: dict[ir.Value, set[Node]] = defaultdict(set)
        for node in nodes:
            for value in node.inputs:
                self.readers[value].add(node)

    def merge_with_earlier(self, end: int) -> int | None:
        """Takes the place of a node in `done`, and gives that of the merged one."""
        node, wanted = self.done[end], self.done[end].read
        # Producers come first. Merging with a sibling can leave no way to join them.
        starts = reversed(range(max(end - WINDOW, 0), end))
        for start in sorted(starts, key=lambda start: wanted.isdisjoint(self.done[start].written)):
            earlier = self.done[start]
            shares = any(shape_of(value).size > 1 for value in wanted & earlier.read)
            if not earlier.may_merge or not (shares or wanted & earlier.written):
                continue
            # What lies between the two runs after them if it needs the first, and else before.
            before, after = list[Node](), list[Node]()
            for between in self.done[start + 1 : end]:
                (after if any(map(between.must_follow, [earlier, *after])) else before).append(between)
            is_blocked = any(map(node.must_follow, after))
            merged = "another instruction must run between them" if is_blocked else self.merged(earlier, node)
            if isinstance(merged, str):
                node.why_apart.append((earlier, merged))
                continue
            earlier.merged_into = node.merged_into = merged
            for value in (*earlier.inputs, *node.inputs):
                self.readers[value] -= {earlier, node}
            for value in merged.inputs:
                self.readers[value].add(merged)
            self.done[start : end + 1] = [*before, merged, *after]
            return start + len(before)
        return None

    def merged(self, first: Node, second: Node) -> Node | str:
        """Or why they stay apart."""
        members = {op.results[0]: op for op in (*first.ops, *second.ops)}
        results = [each for each in (*first.results, *second.results) if self.readers[each] - {first, second}]
        if len(members) > MAX_FUSION_OPS or not 0 < len(results) <= MAX_RESULTS:
            return f"{len(members)} ops and {len(results)} results; the limits are {MAX_FUSION_OPS} and {MAX_RESULTS}"
        ops = [members[key] for key in sorted(members, key=self.places.__getitem__)]
        if not first.written.isdisjoint(second.read) and deepest(ops) > MAX_DEPTH:
            return "together they would nest too many reduces, pieces, gathers and reshapes"
        node = Node(ops, results, first.why_stored | second.why_stored)
        if isinstance(cost := self.cost(node, first.written & second.read), str):
            return cost
        for each in first, second:
            each.cost = each.cost or (0 if isinstance(own := self.cost(each, frozenset()), str) else own)
        node.cost, apart = cost, (first.cost or 0) + (second.cost or 0)
        return node if cost < apart else f"they would cost {cost:,.0f} B together, and {apart:,.0f} B apart"

    def cost(self, node: Node, passed_on: frozenset[ir.Value]) -> float | str:
        """In bytes of traffic. Or why no emitter can make the group, and each element of `passed_on` just once."""

        def storage(value: ir.Value) -> Storage:
            return Storage(value, shape_of(value), row_major(shape_of(value).rank))

        view = FusionView(
            [(each, storage(each)) for each in node.results], {each: storage(each) for each in node.inputs}, node.ops
        )
        written, heroes = sum(shape_of(each).nbytes for each in node.results), list(filter(is_hero, node.ops))
        if is_plain(view):
            position, dims = any_position(view.shape.dims), view.shape.dims
            reads = list(view.trace(view.roots(position)))
            for value, place in (read for read in reads if read[0] in passed_on):
                if shape_of(value).size != view.shape.size or place != reshaped(position, dims, shape_of(value).dims):
                    return _REPEATS_WORK
            if sum(len(op.results) for op in heroes) > MAX_ACCUMULATORS:
                return f"they would need more than {MAX_ACCUMULATORS} accumulators"
            visits = view.shape.size * max((op.length for op in node.ops if isinstance(op, mhlo.ReduceOp)), default=1)
            return _bytes_read(view, reads, visits) + written + LAUNCH_BYTES

        if (plan := plan_chain(self.target, view)) is None:
            return "no emitter makes both: their shapes or reductions do not line up, or do not fit on chip"
        chain = plan.chain
        if not all(chain.is_own(*read) for read in chain.reads if read[0] in passed_on):
            return _REPEATS_WORK
        traffic = _bytes_read(view, chain.reads, prod(chain.frame.dims)) + written
        if plan.home == "cache":
            traffic += sum((passes - 1) * each.shape.nbytes for each, passes in chain.streamed.items())
        idle = max(self.target.multiprocessors / (LONE_BLOCK_SPEED * plan.blocks), 1)
        return traffic * idle + LAUNCH_BYTES * (2 if chain.across else 1)


def _bytes_read(view: FusionView, reads: list[Read], visits: int) -> int:
    """Reads at a constant distance from each other find their data in the cache."""
    patterns: dict[object, int] = {}
    for storage, place in ((view.sources[value], place) for value, place in reads if value in view.sources):
        address = storage.address(place)
        count = min(storage.shape.size, visits, prod(each.hi - each.lo + 1 for each in _moved_by(address)))
        pattern = storage, frozenset(address.without_unknowns().terms.items())
        patterns[pattern] = max(patterns.get(pattern, 0), count * storage.shape.element.itemsize)
    return sum(patterns.values())


def _moved_by(address: Index) -> set[Atom]:
    """Its variables. A gather's start stands for those of the place that it is read from."""
    found, pending, seen = set[Atom](), [address], set[Atom]()
    while pending:
        for atom in pending.pop().variables() - seen:
            seen.add(atom)
            if isinstance(atom, Unknown) and isinstance(atom.value, tuple):
                pending += atom.value
            else:
                found.add(atom)
    return found

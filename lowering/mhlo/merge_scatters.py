from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import accumulate
from math import prod

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.diagnostics import located_at
from hlokit.dialects.mhlo.tensor import Tensor, concatenate
from hlokit.dialects.shapes import shape_of
from hlokit.dialects.traversal import all_blocks, used_values
from hlokit.lowering.combiners import simple_ops
from hlokit.lowering.emitters.scatter.bins import room_for_bins
from hlokit.lowering.emitters.scatter.dispatch import MAX_NARROW_ELEMENTS
from hlokit.lowering.emitters.scatter.table import table_bytes
from hlokit.lowering.mhlo.dce import remove_dead_ops
from hlokit.lowering.mhlo.updates_as_selects import starts_fresh
from hlokit.lowering.pass_manager import Pass
from hlokit.lowering.target import options_of, target_of
from hlokit.runtime.description import DeviceDescription

MAX_WIDE_ARRAYS = 4  # A thread has several vectors of each in flight.

_Merged = tuple[mhlo.ScatterOp, list[ir.Value]]  # With what stands for the results of both.
_KindOf = Callable[[mhlo.ScatterOp], Hashable]
_Builder = Callable[[mhlo.ScatterOp, mhlo.ScatterOp], _Merged]


@dataclass(frozen=True)
class MergeScatters(Pass, name="merge-scatters"):
    """Make scatters at the same indices into new arrays one scatter, which reads and groups the indices once.

    Narrow rows with the same type and combiner, such as the sums and counts of a mean, are put side by side. Others
    become the arrays of a variadic scatter. Outputs that fit in shared memory only apart stay apart.
    """

    def run(self, module: ir.Module) -> None:
        target = target_of(module)
        ways: list[tuple[_KindOf, _Builder]] = [(_kind_of_rows, _side_by_side), (_kind_of_arrays, _variadic)]
        # `fixed-point-scatter`, which makes deterministic sums fast, takes only single arrays.
        for kind_of, build in ways[:1] if options_of(module).deterministic else ways:
            for block in list(all_blocks(module.operation)):
                if mhlo.holds_instructions(block.owner.operation.opview):
                    _merge(block, target, kind_of, build)
            remove_dead_ops(module.operation)


def _merge(block: ir.Block, target: DeviceDescription, kind_of: _KindOf, build: _Builder) -> None:
    """Merge scatters with the same indices and the same kind, unless that is None.

    Nothing is erased here, since a new value could then take the address of one that is a key.
    """
    waiting: dict[Hashable, mhlo.ScatterOp] = {}
    for op in list(block.operations):
        if not _is_simple(op) or (kind := kind_of(op)) is None:
            continue
        key = op.indices, kind
        earlier = waiting.get(key)
        waiting[key] = op
        if earlier is not None and _keep_their_strategy(earlier, op, target) and _move_users_after(earlier, op):
            with ir.InsertionPoint(op), located_at(op.location):
                waiting[key], results = build(earlier, op)
            for old, new in zip([*earlier.results, *op.results], results, strict=True):
                old.replace_all_uses_with(new)


def _is_simple(op: ir.OpView) -> bool:
    is_fresh = isinstance(op, mhlo.ScatterOp) and starts_fresh(op) and op.shape.size > 0
    return is_fresh and bool(simple_ops(op)) and not op.unique_indices and 0 not in op.windows_dims


def _width(op: mhlo.ScatterOp) -> int:
    return prod(op.window_sizes)


def _bins_bytes(op: mhlo.ScatterOp) -> int:
    """What one batch of its outputs takes in shared memory."""
    batches = prod(op.operand_dims[each] for each in op.numbers.operand_batching_dims)
    return table_bytes(op.shape.size // batches, [shape_of(each).element for each in op.results])


def _keep_their_strategy(first: mhlo.ScatterOp, second: mhlo.ScatterOp, target: DeviceDescription) -> bool:
    """Whether one scatter would be emitted in the way that each is alone."""
    ops = first, second
    if _width(first) > MAX_NARROW_ELEMENTS:
        is_grouped = not any(op.indices_are_sorted for op in ops)  # Sorted rows have a way that needs no grouping.
        return is_grouped and len(first.results) + len(second.results) <= MAX_WIDE_ARRAYS
    bins, room = list(map(_bins_bytes, ops)), room_for_bins(target, len(first.results) + len(second.results))
    stays_narrow = sum(_width(op) * len(op.results) for op in ops) <= MAX_NARROW_ELEMENTS
    return stays_narrow and (sum(bins) <= room or min(bins) > room_for_bins(target, 1))


def _kind_of_rows(op: mhlo.ScatterOp) -> Hashable:
    has_whole_rows = op.numbers == _rows_numbers(op, op.shape.rank) and op.window_sizes[1:] == op.operand_dims[1:]
    if not has_whole_rows or len(op.results) > 1 or _width(op) > MAX_NARROW_ELEMENTS:
        return None
    return op.batch_dims, op.operand_dims[0], op.shape.element, *(simple_ops(op) or ())


def _kind_of_arrays(op: mhlo.ScatterOp) -> Hashable:
    return op.numbers, op.operand_dims, op.windows_dims


def _rows_numbers(op: mhlo.ScatterOp, rank: int) -> mhlo.DimensionNumbers:
    first = len(op.batch_dims)
    return mhlo.DimensionNumbers(tuple(range(first, first + rank - 1)), (0,), (), (), (0,), op.numbers.index_vector_dim)


def _move_users_after(op: ir.OpView, later: ir.OpView) -> bool:
    """Unless `later` is one of them."""
    ops, tainted, users = list(op.operation.block.operations), set(op.results), []
    for each in ops[ops.index(op) + 1 : ops.index(later)]:
        if not tainted.isdisjoint(used_values(each)):
            tainted.update(each.results)
            users.append(each)
    if not tainted.isdisjoint(used_values(later)):
        return False
    for each in reversed(users):
        each.move_after(later)
    return True


def _side_by_side(*ops: mhlo.ScatterOp) -> _Merged:
    last = ops[-1]
    target = concatenate([Tensor(op.targets[0]).reshape((op.operand_dims[0], _width(op))) for op in ops], -1)
    update = concatenate([Tensor(op.updates[0]).reshape((*op.batch_dims, _width(op))) for op in ops], -1)
    numbers = _rows_numbers(last, 2)
    [result] = mhlo.scatter([target.value], last.indices, [update.value], numbers, mhlo.copy_of(last.body))
    pairs = zip(ops, accumulate(map(_width, ops)), strict=True)
    parts = [Tensor(result).along(1, end - _width(op), end).reshape(op.operand_dims) for op, end in pairs]
    return result.owner, [part.value for part in parts]


def _variadic(first: mhlo.ScatterOp, second: mhlo.ScatterOp) -> _Merged:
    count, split = len(first.results) + len(second.results), len(first.results)

    def combine(*sides: ir.Value) -> list[ir.Value]:
        olds, news = sides[:count], sides[count:]
        return [
            *mhlo.copy_of(first.body)(*olds[:split], *news[:split]),
            *mhlo.copy_of(second.body)(*olds[split:], *news[split:]),
        ]

    targets, updates = [*first.targets, *second.targets], [*first.updates, *second.updates]
    results = mhlo.scatter(targets, second.indices, updates, second.numbers, combine)
    return results[0].owner, results

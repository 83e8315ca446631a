"""How deeply ops nest in one kernel. Code, indices and repeated work can grow exponentially with that depth."""

from collections.abc import Callable, Iterable
from itertools import accumulate
from operator import mul

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.shapes import shape_of
from hlokit.dialects.traversal import used_values
from hlokit.lowering.emitters.fusion_view import is_hero

DOUBLING = 4  # The depth of an op that may double the work for its operands.
MAX_DEPTH = 8 * DOUBLING


def depth_of(op: ir.OpView) -> int:
    """What an op adds to the depth of all that it reads."""
    match op:
        case mhlo.ReduceOp() if not is_hero(op):
            return _depth_of_copies(op.length)
        case mhlo.ConcatenateOp():  # Many pieces are seldom all made from one value.
            return _depth_of_copies(min(len(op.operands), 4))
        case mhlo.ReshapeOp():  # The index of each dimension that it merges holds the whole of the merged one.
            return _depth_of_copies(_most_merged(op))
        case mhlo.ReduceOp():  # Planning a chain takes the cube of its stages.
            return 2
        case mhlo.PadOp() | mhlo.GatherOp() | mhlo.DynamicSliceOp() | mhlo.MapOp():  # The emitter recurses for these.
            return 1
    return 0


def _depth_of_copies(count: int) -> int:
    return DOUBLING * max(count - 1, 0).bit_length()


def _most_merged(op: mhlo.ReshapeOp) -> int:
    """How many of the operand's dimensions, at most, one index of the result is split into."""
    ends, most, run = set(accumulate(op.shape.dims, mul)), 0, 0
    for end in accumulate((size for size in shape_of(op.operand).dims if size > 1), mul):
        most, run = max(most, run + 1), 0 if end in ends else run + 1
    return most


def deepest(ops: Iterable[ir.OpView], depth: Callable[[ir.OpView], int] = depth_of) -> int:
    """The largest sum of depths along a path through some ops, which are in order."""
    reached: dict[ir.Value, int] = {}
    for op in ops:
        if total := depth(op) + max((reached.get(each, 0) for each in used_values(op)), default=0):
            reached.update(dict.fromkeys(op.results, total))
    return max(reached.values(), default=0)

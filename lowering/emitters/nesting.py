"""How deeply ops nest in one kernel. Code, indices and repeated work can grow exponentially with that depth."""

from collections.abc import Callable, Iterable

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
            return DOUBLING * max(op.length - 1, 0).bit_length()
        case mhlo.ConcatenateOp():  # Many pieces are seldom all made from one value.
            return DOUBLING * min(len(op.operands) - 1, 2)
        case mhlo.ReshapeOp():  # After a transpose, each new index holds the old one twice, but often folds.
            old, new = ([size for size in dims if size > 1] for dims in (shape_of(op.operand).dims, op.shape.dims))
            return (DOUBLING - 1) * (old != new)
        case mhlo.ReduceOp():  # Planning a chain takes the cube of its stages.
            return 2
        case mhlo.PadOp() | mhlo.GatherOp() | mhlo.DynamicSliceOp() | mhlo.MapOp():  # The emitter recurses for these.
            return 1
    return 0


def deepest(ops: Iterable[ir.OpView], depth: Callable[[ir.OpView], int] = depth_of) -> int:
    """The largest sum of depths along a path through some ops, which are in order."""
    reached: dict[ir.Value, int] = {}
    for op in ops:
        if total := depth(op) + max((reached.get(each, 0) for each in used_values(op)), default=0):
            reached.update(dict.fromkeys(op.results, total))
    return max(reached.values(), default=0)

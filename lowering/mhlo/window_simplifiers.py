"""The passes that put gathers and scatters into simpler forms. The emitters need none of them."""

from dataclasses import dataclass

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.lowering.mhlo.windows import (
    SimpleForm,
    has_batching_dims,
    is_degenerate,
    is_simple,
    scatter_like,
    unbatched,
)
from hlokit.lowering.pass_manager import Rewriter


@dataclass(frozen=True)
class RemoveBatchingDims(Rewriter, name="remove-batching-dims"):
    """Turn the batching dimensions of gathers and scatters into indexed ones, by joining iotas to the indices.

    Guarantees: `has_batching_dims` holds for no op that has elements to move.
    """

    def rewrite(self, op: ir.OpView) -> ir.Value | list[ir.Value] | None:
        if not isinstance(op, mhlo.WindowedOp) or not has_batching_dims(op) or is_degenerate(op):
            return None
        indices, numbers = unbatched(op)
        if isinstance(op, mhlo.ScatterOp):
            return scatter_like(op, op.targets, indices, op.updates, numbers)
        return mhlo.gather(op.operands[0], indices, numbers, op.window_sizes)


@dataclass(frozen=True)
class GatherSimplifier(Rewriter, name="gather-simplifier"):
    """Rewrite gathers as transposes, reshapes and a gather of windows [N, ...] at indices [N, K].

    Guarantees: `is_simple` holds for each gather that has elements to move.
    """

    def rewrite(self, op: ir.OpView) -> ir.Value | None:
        if not isinstance(op, mhlo.GatherOp) or is_simple(op) or is_degenerate(op):
            return None
        form = SimpleForm(op)
        return form.windows_back(mhlo.gather(form.operand(op.operand), form.indices, form.numbers, form.window_sizes))


@dataclass(frozen=True)
class ScatterSimplifier(Rewriter, name="scatter-simplifier"):
    """Rewrite scatters as transposes, reshapes and a scatter of updates [N, ...] at indices [N, K].

    Guarantees: `is_simple` holds for each scatter outside fusions that has elements to move. So `index_vector_dim`
    is 1, no dimension is inserted, `update_window_dims` is [1, 2, ...] and the indices start the first dimensions.
    """

    enters_kernels = False  # In a fusion, a scatter must stay the root.

    def rewrite(self, op: ir.OpView) -> list[ir.Value] | None:
        if not isinstance(op, mhlo.ScatterOp) or is_simple(op) or is_degenerate(op):
            return None
        form = SimpleForm(op)
        targets, updates = list(map(form.operand, op.targets)), list(map(form.windows, op.updates))
        return list(map(form.operand_back, scatter_like(op, targets, form.indices, updates, form.numbers)))

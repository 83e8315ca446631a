from dataclasses import dataclass

from mlir import ir

from hlokit.dialects import lmhlo, mhlo
from hlokit.dialects.traversal import blocks_of, is_used
from hlokit.lowering.pass_manager import Pass


@dataclass(frozen=True)
class DeadCodeElimination(Pass, name="hlo-dce"):
    """Erase the ops on tensors whose results are unused."""

    def run(self, module: ir.Module) -> None:
        remove_dead_ops(module.operation)


def remove_dead_ops(root: ir.OpView) -> None:
    for block in blocks_of(root):
        for op in reversed(list(block.operations)):
            if isinstance(op, mhlo.PureOp | lmhlo.TensorLoadOp) and not any(map(is_used, op.results)):
                op.erase()
            elif len(op.regions):
                remove_dead_ops(op)

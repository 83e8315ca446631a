from dataclasses import dataclass

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.diagnostics import op_error
from hlokit.dialects.traversal import functions, inline_block, replace_op, walk
from hlokit.lowering.pass_manager import Pass


@dataclass(frozen=True)
class Inline(Pass, name="hlo-inline"):
    """Replace calls by the bodies of their functions, and fusions inside fusions by theirs.

    Guarantees: no call and no private function is left. Recursion is an error.
    """

    def run(self, module: ir.Module) -> None:
        by_name = functions(module)
        done: set[str] = set()

        def flatten(name: str, callers: tuple[str, ...]) -> None:
            for op in walk(by_name[name]):
                if isinstance(op, mhlo.CallOp):
                    if op.callee in callers:
                        raise op_error(op, f"calls @{op.callee} recursively, which is not supported")
                    if op.callee not in done:
                        flatten(op.callee, (*callers, op.callee))
                    _inline(op, by_name[op.callee].entry_block)
            done.add(name)

        public = [name for name, function in by_name.items() if name == "main" or not _is_private(function)]
        for name in public:
            flatten(name, (name,))
        for name in by_name.keys() - public:
            by_name.pop(name).erase()
        for op in walk(module.operation):
            if isinstance(op, mhlo.FusionOp) and not mhlo.holds_instructions(op.operation.parent.opview):
                _inline(op, op.body)


def _inline(op: ir.OpView, body: ir.Block) -> None:
    with ir.InsertionPoint(op):
        results = inline_block(body, list(op.operands))
    replace_op(op, results)


def _is_private(function: ir.OpView) -> bool:
    return function.sym_visibility is not None and function.sym_visibility.value != "public"

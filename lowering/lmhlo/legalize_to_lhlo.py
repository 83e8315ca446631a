from dataclasses import dataclass

from mlir import ir

from hlokit.dialects import lmhlo, mhlo
from hlokit.dialects.diagnostics import located_at, op_error
from hlokit.dialects.shapes import shape_of
from hlokit.dialects.traversal import (
    body_ops,
    clone_ops,
    functions,
    inline_block,
    rebuild,
    terminator,
    update_function_type,
    used_values,
)
from hlokit.lowering.lmhlo.signature import Role, write_roles
from hlokit.lowering.pass_manager import Pass


@dataclass(frozen=True)
class LegalizeToLhlo(Pass, name="hlo-legalize-to-lhlo"):
    """Give each tensor a buffer, and each op its lmhlo form. Results become further arguments, written directly.

    Requires: no calls and no tuples.
    Guarantees: tensors are left only inside fusions and combiners.
    """

    def run(self, module: ir.Module) -> None:
        for function in functions(module).values():
            if not function.is_external and is_on_tensors(function):
                _legalize_function(function)


def is_on_tensors(function: ir.OpView) -> bool:
    types = [*function.type.inputs, *function.type.results]
    return any(isinstance(type_, ir.RankedTensorType) for type_ in types)


def _legalize_function(function: ir.OpView) -> None:
    block, end = function.entry_block, terminator(function.entry_block)
    ops, returned, parameters = body_ops(block), list(end.operands), list(block.arguments)
    if any(isinstance(value.type, ir.MemRefType) for value in (*parameters, *returned)):
        raise op_error(function, "mixes tensors and memrefs in its signature")
    inputs = [block.add_argument(shape_of(value).memref(), function.location) for value in parameters]
    outputs = [block.add_argument(shape_of(value).memref(), function.location) for value in returned]
    buffers = dict(zip(parameters, inputs, strict=True))
    for value, output in zip(returned, outputs, strict=True):
        buffers.setdefault(value, output)

    for op in ops:
        with ir.InsertionPoint(op), located_at(op.location):
            _legalize_op(op, buffers)
    with ir.InsertionPoint(end), end.location:
        for value, output in zip(returned, outputs, strict=True):
            if buffers[value] != output:
                lmhlo.into([output], [mhlo.copy(buffers[value])])
        rebuild(end, operands=[])
    for op in (end, *reversed(ops)):
        op.erase()
    for _ in parameters:
        block.erase_argument(0)
    update_function_type(function)
    roles = [Role(each.type, parameter=place) for place, each in enumerate(inputs)]
    write_roles(function, roles + [Role(each.type, result=place) for place, each in enumerate(outputs)])


def _legalize_op(op: ir.OpView, buffers: dict[ir.Value, ir.Value]) -> None:
    if not isinstance(op, mhlo.ArrayOp | mhlo.FusionOp):
        raise op_error(op, "has no form on buffers")
    for result in op.results:
        if result not in buffers:
            buffers[result] = lmhlo.alloc(shape_of(result).memref())
    used = used_values(op)
    if isinstance(op, mhlo.ArrayOp) and len(used) == len(op.operands):
        rebuild(op, f"lmhlo.{op.mnemonic}", [buffers[value] for value in (*op.operands, *op.results)], [])
        return
    with lmhlo.fusion():
        tensors = {value: lmhlo.tensor_load(buffers[value]) for value in dict.fromkeys(used)}
        if isinstance(op, mhlo.FusionOp):
            tensors.update(zip(op.results, inline_block(op.body, [tensors[each] for each in used]), strict=True))
        else:
            clone_ops([op], tensors)  # Its combiner uses tensors from outside, which only a fusion can load.
        for result in op.results:
            lmhlo.tensor_store(tensors[result], buffers[result])

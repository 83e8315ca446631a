from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mlir import ir

from hlokit.dialects import lmhlo, mhlo
from hlokit.dialects.diagnostics import op_error
from hlokit.dialects.shapes import is_tuple, leaf_types
from hlokit.dialects.traversal import (
    body_ops,
    functions,
    producer,
    rebuild,
    replace_op,
    terminator,
    types_of,
    update_function_type,
    walk,
)
from hlokit.lowering.mhlo.dce import remove_dead_ops
from hlokit.lowering.pass_manager import Pass


@dataclass(frozen=True)
class FlattenTuples(Pass, name="hlo-flatten-tuples"):
    """Replace each tuple by its elements, in signatures too.

    Inside a fusion only the root may be a tuple, and a root `tuple(gte(a, 0), gte(a, 1), ...)` is `a`.

    Requires: no calls.
    Guarantees: no tuple is left.
    """

    def run(self, module: ir.Module) -> None:
        for function in functions(module).values():
            if not function.is_external:
                flatten_tuples(function)
                update_function_type(function, types_of(terminator(function.entry_block).operands))


def flatten_tuples(root: ir.OpView) -> None:
    """Flatten the tuples in the regions of an op."""
    if not any(is_tuple(value) for op in walk(root) for value in (*op.operands, *op.results)):
        _flatten_arguments(root)  # One may be unused.
        return
    for op in (*walk(root), root):
        if isinstance(op, mhlo.FusionOp | lmhlo.FusionOp):
            _check_only_root_is_tuple(op)
    # First every op gets its elements out of tuples and puts its results back into them, then those pairs cancel.
    _flatten_arguments(root)
    for op in walk(root):
        if not isinstance(op, mhlo.TupleOp | mhlo.GetTupleElementOp):
            _flatten_arguments(op)
            _flatten_operands_and_results(op)
    for op in walk(root):
        if isinstance(op, mhlo.GetTupleElementOp):
            replace_op(op, [op.operand.owner.operands[op.index]])
    remove_dead_ops(root)


def _check_only_root_is_tuple(fusion: mhlo.FusionOp | lmhlo.FusionOp) -> None:
    is_buffer_form = isinstance(fusion, lmhlo.FusionOp)
    roots = [store.tensor for store in fusion.stores] if is_buffer_form else list(terminator(fusion.body).operands)
    allowed = set()
    while roots:
        first = producer(roots[0])
        if len(roots) == 1 and is_tuple(roots[0]):
            allowed.add(roots[0])
            roots = list(first.operands) if isinstance(first, mhlo.TupleOp) else []
        elif isinstance(first, mhlo.GetTupleElementOp) and _are_all_elements(roots, first.operand):
            roots = [first.operand]
        else:
            break
    for op in body_ops(fusion.body):
        if any(is_tuple(value) and value not in allowed for value in (*op.operands, *op.results)):
            raise op_error(op, "has a tuple inside a fusion, where only the root may be one")


def _are_all_elements(values: list[ir.Value], whole: ir.Value) -> bool:
    taken = [(op.operand, op.index) for op in map(producer, values) if isinstance(op, mhlo.GetTupleElementOp)]
    return len(taken) == len(values) and taken == [(whole, index) for index in range(whole.type.num_types)]


def _unpack(value: ir.Value) -> list[ir.Value]:
    if not is_tuple(value):
        return [value]
    return [leaf for index in range(value.type.num_types) for leaf in _unpack(mhlo.get_tuple_element(value, index))]


def _pack(type_: ir.Type, leaves: Iterator[ir.Value]) -> ir.Value:
    if not isinstance(type_, ir.TupleType):
        return next(leaves)
    return mhlo.tuple_([_pack(type_.get_type(index), leaves) for index in range(type_.num_types)])


def _flatten_arguments(op: ir.OpView) -> None:
    for block in (region.blocks[0] for region in op.regions):
        old = list(block.arguments)
        if not any(map(is_tuple, old)):
            continue
        _spread_marks(op, "arg_attrs", old)
        with ir.InsertionPoint.at_block_begin(block), op.location:
            for argument in old:
                leaves = [block.add_argument(leaf, op.location) for leaf in leaf_types(argument.type)]
                argument.replace_all_uses_with(_pack(argument.type, iter(leaves)))
        for _ in old:
            block.erase_argument(0)


def _flatten_operands_and_results(op: ir.OpView) -> None:
    if not any(map(is_tuple, (*op.operands, *op.results))):
        return
    if op.operation.name == "func.return":
        _spread_marks(op.operation.parent, "res_attrs", op.operands)
    with ir.InsertionPoint(op), op.location:
        operands = [leaf for operand in op.operands for leaf in _unpack(operand)]
        new = rebuild(op, operands=operands, results=[leaf for each in op.results for leaf in leaf_types(each.type)])
        leaves = iter(new.results)
        packed = [_pack(result.type, leaves) for result in op.results]
    replace_op(op, packed)


def _spread_marks(function: ir.OpView, side: str, values: Iterable[ir.Value]) -> None:
    """Each leaf of an argument or a result takes its marks, such as that it is donated."""
    if side in function.attributes:
        pairs = zip(function.attributes[side], values, strict=True)
        function.attributes[side] = ir.ArrayAttr.get([marks for marks, each in pairs for _ in leaf_types(each.type)])

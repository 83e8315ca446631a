"""Which arguments of a function on buffers its caller passes, and which it gets back."""

from dataclasses import dataclass

from mlir import ir

from hlokit.dialects import lmhlo
from hlokit.dialects.declaration import Int
from hlokit.dialects.diagnostics import op_error
from hlokit.dialects.traversal import walk

_PARAMETER, _RESULT, _TYPE = "lmhlo.params", "lmhlo.output_index", "lmhlo.type"


@dataclass(frozen=True)
class Role:
    """An argument's place among the parameters, among the results, or both, and its type before it is made flat."""

    type: ir.Type
    parameter: int | None = None
    result: int | None = None


def write_roles(function: ir.OpView, roles: list[Role]) -> None:
    def attributes(role: Role, argument: ir.Value) -> ir.Attribute:
        places = {_PARAMETER: role.parameter, _RESULT: role.result}
        marks = {name: Int().encode(place) for name, place in places.items() if place is not None}
        return ir.DictAttr.get(marks | ({} if role.type == argument.type else {_TYPE: ir.TypeAttr.get(role.type)}))

    function.attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(attributes, roles, function.arguments)))
    if "res_attrs" in function.attributes:
        del function.attributes["res_attrs"]


def read_roles(function: ir.OpView) -> list[Role]:
    """The roles that the arguments are marked with, or else those that follow from how they are used."""
    marks = [argument_marks(function, place) for place in range(len(function.arguments))]
    if not any(_PARAMETER in each or _RESULT in each for each in marks):
        return _infer_roles(function)
    roles = []
    for argument, each in zip(function.arguments, marks, strict=True):
        type_ = each[_TYPE].value if isinstance(each.get(_TYPE), ir.TypeAttr) else argument.type
        roles.append(Role(type_, *(Int().decode(each.get(name)) for name in (_PARAMETER, _RESULT))))
    for places in [role.parameter for role in roles], [role.result for role in roles]:
        used = sorted(place for place in places if place is not None)
        if used != list(range(len(used))) or any(role.parameter is role.result is None for role in roles):
            raise op_error(function, f"needs its arguments numbered from 0 by '{_PARAMETER}' and by '{_RESULT}'")
    return roles


def argument_marks(function: ir.OpView, place: int) -> dict[str, ir.Attribute]:
    marks = function.attributes.get("arg_attrs")
    return {} if marks is None else {each.name: each.attr for each in marks[place]}


def _infer_roles(function: ir.OpView) -> list[Role]:
    """What is written is a result. What is never written, or is read first, is a parameter."""
    written: set[ir.Value] = set()
    read_first: set[ir.Value] = set()
    for op in walk(function):
        if op.operation.name.startswith("gpu."):
            raise op_error(function, f"needs each argument marked with '{_PARAMETER}' or '{_RESULT}'")
        reads, writes = lmhlo.reads_and_writes(op)
        read_first.update(value for value in reads if value not in written)
        written.update(writes)
    arguments = list(function.arguments)
    parameters = [each for each in arguments if each in read_first or each not in written]
    results = [each for each in arguments if each in written]
    return [
        Role(each.type, *(group.index(each) if each in group else None for group in (parameters, results)))
        for each in arguments
    ]

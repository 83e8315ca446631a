"""Reads a program in any of the forms that hlokit takes."""

import codecs
import re
from collections.abc import Sequence

from mlir import ir

from hlokit.dialects import create_context
from hlokit.dialects.complex_constants import split_complex_constants
from hlokit.dialects.declaration import Op
from hlokit.dialects.diagnostics import NAMELESS_FILE, DynamicShapesError, describe, from_mlir_error
from hlokit.dialects.kernels import check_kernels
from hlokit.dialects.quarantine import as_text, is_bytecode, is_stablehlo_bytecode, try_parsing
from hlokit.dialects.screening import has_huge_attribute, has_non_tensors, is_unusual, screened
from hlokit.dialects.shapes import Dims
from hlokit.dialects.traversal import attributes_of, rebuild, replace_op, walk
from hlokit.dialects.verifier import verify
from hlokit.errors import CompileError, HlokitError
from hlokit.runtime.saved import is_saved_executable
from hlokit.source import LoadedSource, Source, load_source

_FOREIGN_DIALECTS = ("stablehlo.", "chlo.", "vhlo.", "sdy.")
# Attributes that only today's MHLO has, on ops whose names ours share.
_FOREIGN_ATTRIBUTES = {"mhlo.topk": "largest", "mhlo.scan": "operandSegmentSizes"}


def read_module(source: Source, name: str = "<source>", shapes: Sequence[Dims] | None = None) -> ir.Module:
    """Parse and verify a program, in a context of its own. `name` stands for the file in locations.

    If @main has dynamic dimensions, and `shapes` does not give those of its arguments, raises DynamicShapesError.
    """
    loaded = load_source(source, name)
    name = loaded.name.encode(errors="replace").decode()  # A path need not be UTF-8.
    if is_saved_executable(loaded.data):
        raise CompileError("this is a saved executable, which hlokit.load and hlokit-run read", name)
    if loaded.data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise CompileError("this text is UTF-16: save it as UTF-8", f"{name}:1:1")
    if re.fullmatch(rb"(?!//)[^\s(){}]+\.\w+", loaded.data):
        raise CompileError("this is a file's name, not a program: to read the file, pass a pathlib.Path", f"{name}:1:1")
    try:
        with create_context(), ir.Location.unknown():
            module = _parse(loaded, shapes)
            _normalise(module, name)
    except HlokitError as error:
        if error.location is None or error.location.partition(":")[0] == NAMELESS_FILE:
            line_and_column = (error.location or "").removeprefix(NAMELESS_FILE)
            error.location = name if is_bytecode(loaded.data) else name + line_and_column
        if re.match(r"custom op '(builtin\.)?func' is unknown", error.message):
            error.message = "'func' is no longer an op: write 'func.func'"
        raise
    verify(module)
    check_kernels(module)
    return module


def _parse(source: LoadedSource, shapes: Sequence[Dims] | None) -> ir.Module:
    """What MLIR parses, and holds nothing of StableHLO's or today's MHLO, is ours. The rest is for the importer."""
    text, own_error = screened(as_text(source.data)), None
    if not is_stablehlo_bytecode(source.data):
        if is_unusual(text):
            try_parsing(text)
        try:
            module = ir.Module.parse(text)
        except ir.MLIRError as error:
            own_error = from_mlir_error(error)
        else:
            split_complex_constants(module)
            ops = list(walk(module.operation))
            if not any(map(_is_foreign, ops)) and (own_error := _first_unknown(ops)) is None:
                return module

    from hlokit.dialects.importer import import_module  # Loads jaxlib, which our own forms do without.

    if has_non_tensors(text) or has_huge_attribute(text):
        try_parsing(text, in_jaxlib=True)
    try:
        return import_module(text, source.export, shapes)
    except DynamicShapesError:
        raise
    except CompileError as error:
        # Each parser stops at the first thing that it does not know, so the one that got further is right.
        knows_no_better = own_error is None or re.search(r"custom op '(mhlo|stablehlo|chlo|sdy)", own_error.message)
        raise (error if knows_no_better else max(error, own_error or error, key=_line_and_column)) from None


def _first_unknown(ops: list[ir.OpView]) -> CompileError | None:
    """The importer may know it, as an op of today's MHLO."""
    for op in ops:
        if op.operation.name.startswith("mhlo.") and not isinstance(op, Op):
            return CompileError(f"unsupported op '{op.operation.name}'", describe(op.location))
    return None


def _line_and_column(error: CompileError) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r":(\d+)", error.location or "")))


def _is_foreign(op: ir.OpView) -> bool:
    name = op.operation.name
    if name.startswith(_FOREIGN_DIALECTS):
        return True
    if name in _FOREIGN_ATTRIBUTES and _FOREIGN_ATTRIBUTES[name] in op.attributes:
        return True
    attributes = _attributes_and_properties(op).values() if isinstance(op, Op) else ()
    return any(not isinstance(each, ir.DenseElementsAttr) and str(each).startswith("#mhlo") for each in attributes)


def _attributes_and_properties(op: Op) -> dict[str, ir.Attribute]:
    """The properties of an unregistered op, `<{...}>`, are found by name only."""
    return attributes_of(op) | {name: op.attributes[name] for name in op.declared_attributes if name in op.attributes}


def _normalise(module: ir.Module, file_name: str) -> None:
    """Name the file in locations, make properties plain attributes, and make calls our own."""
    for op in (module.operation, *walk(module.operation)):
        location = op.location
        if location.is_a_file() and location.filename == NAMELESS_FILE:
            op.operation.location = ir.Location.file(file_name, location.start_line, location.start_col)
    for op in walk(module.operation):
        if op.operation.name == "func.call":
            replace_op(op, rebuild(op, "mhlo.call", attributes={"callee": op.attributes["callee"]}).results)
        elif isinstance(op, Op) and len(attributes := _attributes_and_properties(op)) != len(op.attributes):
            replace_op(op, rebuild(op, attributes=attributes).results)

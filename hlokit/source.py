"""A program in any of the forms that hlokit takes, as bytes. The cache needs no more, so this imports no MLIR."""

import codecs
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

from hlokit.errors import CompileError
from hlokit.exports import Export, export_from_bytes, export_from_object, is_serialized_export

if TYPE_CHECKING:
    from mlir import ir


class Exported(Protocol):
    """What `jax.export.export` gives."""

    @property
    def mlir_module_serialized(self) -> bytes: ...


@dataclass(frozen=True)
class LoadedSource:
    """A program as it was when it was given. `name` stands for its file in locations."""

    name: str
    data: bytes
    export: Export | None = None


Source: TypeAlias = "str | bytes | bytearray | memoryview | Path | ir.Module | Exported | LoadedSource"


def load_source(source: Source, name: str = "<source>") -> LoadedSource:
    if isinstance(source, LoadedSource):
        return source
    if isinstance(source, Path):
        name, source = str(source), read_file(source)
    elif hasattr(source, "operation"):  # Ours, or jaxlib's.
        source = source.operation.get_asm(enable_debug_info=True, print_generic_op_form=True)
    if hasattr(source, "mlir_module_serialized"):
        export = export_from_object(source)
    elif not isinstance(source, str | bytes | bytearray | memoryview):
        raise CompileError(
            f"expected MLIR text, bytes, a Path, an ir.Module or a jax.export.Exported, but got {type(source).__name__}"
        )
    elif is_serialized_export(data := source.encode(errors="replace") if isinstance(source, str) else bytes(source)):
        export = export_from_bytes(data, name)
    else:
        return LoadedSource(name, data.removeprefix(codecs.BOM_UTF8))
    return LoadedSource(name, export.module, export)


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise CompileError(f"cannot read '{path}': {error.strerror}") from None

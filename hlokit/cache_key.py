"""What a compilation depends on, as a digest. Nothing of the compiler is imported for it."""

import dataclasses
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

# The distributions that shape the output, by the starts of their names. NumPy and ml_dtypes fold constants.
_DEPENDENCIES = "xtc_", "jaxlib-", "nvidia_nvjitlink", "nvidia_nvvm", "cuda_bindings-", "numpy-", "ml_dtypes-"
_PLAIN = type(None), bool, int, float, str


class _Opaque(Exception):
    """A user's own pass or function. Its code, and all that it calls, can change unseen."""


def key_for(*inputs: object) -> str | None:
    """None if the inputs cannot be told apart from others, and so must not be cached."""
    try:
        described = _described((inputs, _extensions(), _SOURCES_AT_IMPORT, _dependencies()))
    except _Opaque:
        return None
    return hashlib.sha256(repr(described).encode()).hexdigest()


def sources_are_unchanged() -> bool:
    """If not, this process runs an unknown mix of old code and new."""
    return _stamp(Path(__file__).parent) == _SOURCES_AT_IMPORT


def _described(value: object) -> object:
    kind = type(value)
    if kind in _PLAIN or isinstance(value, np.generic):
        return value
    if isinstance(value, bytes):
        return hashlib.sha256(value).digest()
    if isinstance(value, tuple | list):
        return list(map(_described, value))
    if isinstance(value, dict):
        return {"items": _described(list(value.items()))}
    # An observer is callable. It must see the passes run, even if it is our own.
    if dataclasses.is_dataclass(value) and kind.__module__.startswith("hlokit.") and not callable(value):
        fields = [getattr(value, each.name) for each in dataclasses.fields(value)]
        return kind.__module__, kind.__qualname__, _described(fields)
    raise _Opaque


def _extensions() -> list[object]:
    """The ops, lowerings and emitters that users have added. Each makes the key opaque."""
    return getattr(sys.modules.get("hlokit.dialects.extensions"), "EXTENSIONS", [])


@cache
def _dependencies() -> list[str]:
    """Read from the names of folders, since `importlib.metadata` takes longer than a hit may. MLIR may have none."""
    found = []
    for folder in sys.path:
        with suppress(OSError):
            names = os.listdir(folder or ".")  # noqa: PTH208 (a Path for each is slow)
            found += sorted(name for name in names if name.startswith(_DEPENDENCIES) and name.endswith(".dist-info"))
    mlir = importlib.util.find_spec("mlir")
    return found + [_stamp(Path(each, "_mlir_libs")) for each in (mlir and mlir.submodule_search_locations) or ()]


def _stamp(folder: Path) -> str:
    """Files are known by their size and time, as they are to Python's own cache."""
    return hashlib.sha256(repr(sorted(_files(str(folder)))).encode()).hexdigest()


def _files(folder: str) -> Iterator[tuple[str, int, int]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".mlir", ".so")) or ".so." in entry.name:
                with suppress(OSError):  # An editor's lock is a link to nothing.
                    yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _files(entry.path)


_SOURCES_AT_IMPORT = _stamp(Path(__file__).parent)

"""The inputs and results of hlokit-run: random, or in NumPy's files."""

import io
import lzma
import re
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hlokit.errors import HlokitError
from hlokit.runtime.array import builtin_dtype
from hlokit.runtime.program import ArraySpec, dtype_named
from hlokit.tools.common import STANDARD_STREAM, read_input

Arrays = list[np.ndarray]

# What a damaged file raises. NumPy reads a header as Python code, and a byte of an archive picks its decompressor.
_DAMAGE = (
    *(ValueError, TypeError, LookupError, OverflowError, MemoryError, SyntaxError, tokenize.TokenError),
    *(EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


def random_inputs(specs: Sequence[ArraySpec], seed: int) -> Arrays:
    generator = np.random.default_rng(abs(seed))
    return [_random(spec, generator) for spec in specs]


def _random(spec: ArraySpec, generator: np.random.Generator) -> np.ndarray:
    kind = builtin_dtype(spec.dtype).kind
    if kind in "biu":  # 4-bit integers wrap.
        return generator.integers(0, 2 if kind == "b" else 100, spec.shape).astype(spec.dtype)
    if kind == "c":
        return generator.standard_normal((*spec.shape, 2)).view(complex)[..., 0].astype(spec.dtype)
    return generator.standard_normal(spec.shape, np.float32).astype(spec.dtype)


def load_inputs(paths: Sequence[str], dtypes: Sequence[np.dtype]) -> Arrays:
    """Raw bytes take the type of their parameter. The executable refuses any other mismatch."""
    arrays = [array for path in paths for array in _arrays_in(path)]
    for number, (array, dtype) in enumerate(zip(arrays, dtypes, strict=False)):
        if array.dtype == _stored_dtype(dtype):
            arrays[number] = array.view(dtype)
    return arrays


def _arrays_in(path: str) -> Iterator[np.ndarray]:
    data = read_input(path)[0]
    is_archive = data.startswith(b"PK") or path.endswith(".npz")
    try:
        if is_archive:
            archive = zipfile.ZipFile(io.BytesIO(data))
            yield from (_read_npy(archive.read(name)) for name in sorted(archive.namelist(), key=_natural_order))
        else:
            yield _read_npy(data)
    except _DAMAGE as error:
        raise HlokitError(f"'{path}' is not a usable {'.npz' if is_archive else '.npy'} file: {error}") from None


def _natural_order(name: str) -> list[str | int]:
    """arr_2 comes before arr_10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name[:-4]))]


def _read_npy(data: bytes) -> np.ndarray:
    # NumPy gives float8_e5m2 a name that it cannot read back.
    header, brace, elements = data.partition(b"}")
    array = np.lib.format.read_array(io.BytesIO(header.replace(b"'<f1'", b"'|V1'") + brace + elements))
    return array.view(dtype_named("float8_e5m2")) if b"'<f1'" in header else array


def _stored_dtype(dtype: np.dtype) -> np.dtype:
    """The .npy format has no names for the types of ml_dtypes, and holds them as raw bytes."""
    return dtype if builtin_dtype(dtype) == dtype else np.dtype(f"V{dtype.itemsize}")


def on_host(results: object) -> Arrays:
    """What a call of an executable gave."""
    return list(map(np.asarray, results if isinstance(results, tuple) else [results]))


def format_results(results: Arrays, path: str) -> bytes:
    """A file of text has every element, with all its digits. Standard output has a summary."""
    in_full: dict[str, Any] = {} if path == STANDARD_STREAM else {"threshold": sys.maxsize, "floatmode": "unique"}
    path = path.lower()
    if path.endswith(".npy") and len(results) != 1:
        raise HlokitError(f"a .npy file holds one array, but there are {len(results)} results: write a .npz")
    file, stored = io.BytesIO(), [result.view(_stored_dtype(result.dtype)) for result in results]
    if path.endswith(".npy"):
        np.save(file, stored[0])
    elif path.endswith(".npz"):
        np.savez(file, *stored)
    else:
        for number, result in enumerate(results):
            shown = np.array2string(result.astype(builtin_dtype(result.dtype)), **in_full)
            file.write(f"result {number}: {ArraySpec.row_major(result.shape, result.dtype)}\n{shown}\n".encode())
    return file.getvalue()

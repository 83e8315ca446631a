"""Programs as bytes, and back. Reading runs no code, and builds only the runtime's plain data types.

The form is a magic number, a version, the SHA-256 of the rest, the length of a JSON text, that text, and the binaries
and constants that it points into. In the text a tuple is a list, and any other value is `{"Type": {"field": ...}}`.

Users keep these files, so every later release must read them. Add types, and fields with defaults, freely. Any other
change needs a new VERSION and code that reads the old ones: a new name or meaning of a field, or a new way of calling
the control kernels or the emulator's services.
"""

import dataclasses
import hashlib
import json
import struct
from typing import Any

import numpy as np

from hlokit.errors import FileError
from hlokit.runtime.program import ArraySpec, DynamicSignature, Program, dtype_named
from hlokit.runtime.thunks import BufferSlice, Thunk

MAGIC = b"\x89hlokit\n"
VERSION = 1
TYPES = {each.__name__: each for each in (Program, DynamicSignature, ArraySpec, BufferSlice, *Thunk.__subclasses__())}
_HEADER, _LENGTH = struct.Struct("<8sI32s"), struct.Struct("<Q")


def fields_of(item: Any) -> dict[str, Any]:
    return {name: getattr(item, name) for name in _field_names(type(item))}


def _field_names(kind: Any) -> list[str]:
    return kind._fields if issubclass(kind, tuple) else [each.name for each in dataclasses.fields(kind)]


def serialize(value: object) -> bytes:
    """Takes a Program, its parts, strings, numbers and tuples of these."""
    blobs = bytearray()

    def encode(item: Any) -> object:
        if type(item).__name__ in TYPES:
            return {type(item).__name__: {name: encode(each) for name, each in fields_of(item).items()}}
        if isinstance(item, tuple | list):
            return list(map(encode, item))
        if isinstance(item, bytes):
            blobs.extend(item)
            return {"bytes": {"start": len(blobs) - len(item), "stop": len(blobs)}}
        if isinstance(item, np.dtype):
            return {"dtype": {"name": item.name}}
        return item.item() if isinstance(item, np.generic) else item

    text = json.dumps(encode(value), separators=(",", ":")).encode()
    body = b"".join([_LENGTH.pack(len(text)), text, blobs])
    return _HEADER.pack(MAGIC, VERSION, hashlib.sha256(body).digest()) + body


def deserialize(data: bytes) -> Any:
    if not data.startswith(MAGIC):
        raise FileError("this is not a saved hlokit executable")
    if len(data) < _HEADER.size:
        raise FileError("this saved executable is cut short")
    (_, version, checksum), body = _HEADER.unpack_from(data), memoryview(data)[_HEADER.size :]
    if version > VERSION:
        raise _too_new(f"format {version}")
    if version == 0:
        raise FileError("this saved executable is damaged: no format has the number 0")
    if hashlib.sha256(body).digest() != checksum:
        raise FileError("this saved executable is damaged or cut short: its checksum is wrong")
    try:
        end = _LENGTH.size + _LENGTH.unpack_from(body)[0]
        return _decode(json.loads(bytes(body[_LENGTH.size : end])), body[end:])
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError, struct.error) as error:
        raise FileError(f"this saved executable is damaged: {error!r}") from None


def _decode(node: Any, blobs: memoryview) -> object:
    if type(node) is list:
        return tuple([_decode(each, blobs) for each in node])
    if type(node) is not dict:
        return node
    [(name, fields)] = node.items()
    if name == "dtype":
        return _dtype(fields["name"])
    if name == "bytes":
        if not 0 <= fields["start"] <= fields["stop"] <= len(blobs):
            raise ValueError("some bytes lie outside the file")
        return bytes(blobs[fields["start"] : fields["stop"]])
    if name not in TYPES:
        raise _too_new(f"a {name}")
    if unknown := fields.keys() - _field_names(TYPES[name]):
        raise _too_new(f"a {name} with '{min(unknown)}'")
    return TYPES[name](**{field: _decode(each, blobs) for field, each in fields.items()})


def _too_new(what: str) -> FileError:
    return FileError(f"this executable was saved by a newer hlokit: it has {what}, which this one cannot read")


def _dtype(name: str) -> np.dtype:
    dtype = dtype_named(name)
    if dtype.kind in "OSUMm" or not dtype.itemsize:
        raise ValueError(f"{name} is not a type of number")
    return dtype

"""Dense attributes to and from NumPy."""

import re

import numpy as np
from mlir import ir

from hlokit.dialects.shapes import BF16, BOOL, ElementType, Shape, shape_of


def dense_attribute(values: np.ndarray | float, shape: Shape) -> ir.Attribute:
    """A dense attribute of the given shape. A single value makes a splat."""
    array = np.ascontiguousarray(values, shape.element.dtype).reshape(-1)
    if shape.size == 0:
        return ir.Attribute.parse(f"dense<> : tensor<{shape}>")
    if shape.element is BOOL:
        raw = np.packbits(np.repeat(array, 8) if array.size == 1 else array, bitorder="little")
    else:
        raw = array.view(f"u{array.itemsize}")
    return ir.DenseElementsAttr.get(raw, type=ir.Type.parse(shape.element.name), shape=shape.dims)


def dense_values(attribute: ir.Attribute) -> np.ndarray:
    """The elements of a dense attribute. A splat gives a single one, of rank 0."""
    shape = shape_of(attribute.type)
    if attribute.is_splat:
        return _parse_elements(str(attribute), shape.element).reshape(())
    if shape.element is BF16:  # The bindings give no buffer view of it.
        return _parse_elements(str(attribute), BF16).reshape(shape.dims)
    return np.array(attribute, shape.element.dtype).reshape(shape.dims)


def _parse_elements(text: str, element: ElementType) -> np.ndarray:
    body = text[len("dense<") : text.index(">")]
    if body.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(body[3:-1]), element.dtype)

    def parse(token: str) -> np.ndarray:
        if token.startswith("0x"):
            return np.array(int(token, 16), f"u{element.itemsize}").view(element.dtype)
        value = token == "true" if element is BOOL else float(token) if element.is_float else int(token)
        return np.array(value, element.dtype)

    return np.array([parse(token) for token in re.findall(r"[^][,\s]+", body)], element.dtype)

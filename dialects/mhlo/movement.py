"""Ops that make arrays, or rearrange their elements."""

from collections.abc import Sequence

import numpy as np
from mlir import ir

from hlokit.dialects.declaration import Dense, Int, Ints, Operand
from hlokit.dialects.literals import dense_attribute, dense_values
from hlokit.dialects.mhlo.base import ArrayOp
from hlokit.dialects.mhlo.elementwise import ElementwiseOp, complex_
from hlokit.dialects.shapes import Kind, Shape, shape_of
from hlokit.dialects.traversal import producer


class ConstantOp(ArrayOp, mnemonic="constant"):
    value = Dense()

    def infer(self) -> Shape:
        return shape_of(self.value.type)


def constant(values: np.ndarray | complex, shape: Shape) -> ir.Value:
    """An array of the given values, or filled with a single one."""
    if shape.element.is_complex:  # The bindings cannot read a dense complex attribute, so we never make one.
        numbers, part = np.asarray(values), Shape(shape.dims, shape.element.part)
        return complex_(constant(numbers.real, part), constant(numbers.imag, part))
    return ConstantOp.build([], shape, value=dense_attribute(values, shape))


def splat_value(value: ir.Value) -> np.ndarray | None:
    """The one element that a constant holds everywhere, if `value` is such a constant."""
    op = producer(value)
    return dense_values(op.value) if isinstance(op, ConstantOp) and op.value.is_splat else None


def splat_operands(op: ElementwiseOp) -> list[tuple[ir.Value, np.ndarray]]:
    """Each way to read a binary op as one of a value on the left and a splat on the right: those two."""
    lhs, rhs = op.operands
    orders = [(lhs, rhs), (rhs, lhs)] if op.commutative else [(lhs, rhs)]
    return [(other, element) for other, right in orders if (element := splat_value(right)) is not None]


class UninitializedOp(ArrayOp, mnemonic="uninitialized"):
    """An array whose elements are arbitrary, since they are all to be overwritten."""

    def infer(self) -> Shape:
        return self.shape


def uninitialized(shape: Shape) -> ir.Value:
    return UninitializedOp.build([], shape)


class IotaOp(ArrayOp, mnemonic="iota"):
    iota_dimension = Int()

    def infer(self) -> Shape:
        self.require_dimensions("iota_dimension", (self.iota_dimension,), self.shape.rank)
        self.require(self.shape.element.kind in Kind.NUMBER, "is not defined for i1 elements")
        return self.shape


def iota(shape: Shape, dimension: int) -> ir.Value:
    return IotaOp.build([], shape, iota_dimension=dimension)


class MovementOp(ArrayOp):
    """Each element of the result is an element of an operand, chosen by its index alone."""


class BroadcastInDimOp(MovementOp, mnemonic="broadcast_in_dim"):
    operand = Operand()
    broadcast_dimensions = Ints()

    def infer(self) -> Shape:
        source, dims = shape_of(self.operand), self.shape.dims
        self.require_one_per_dimension(source.rank, "broadcast_dimensions")
        self.require_dimensions("broadcast_dimensions", self.broadcast_dimensions, len(dims))
        for size, target in zip(source.dims, self.broadcast_dimensions, strict=True):
            self.require(size in (1, dims[target]), f"cannot broadcast a dimension of size {size} to {dims[target]}")
        return source.with_dims(dims)


def broadcast_in_dim(operand: ir.Value, dims: Sequence[int], dimensions: Sequence[int] = ()) -> ir.Value:
    return BroadcastInDimOp.build([operand], shape_of(operand).with_dims(dims), broadcast_dimensions=dimensions)


class ReshapeOp(MovementOp, mnemonic="reshape"):
    operand = Operand()

    def infer(self) -> Shape:
        source = shape_of(self.operand)
        self.require(source.size == self.shape.size, f"cannot make {self.shape.size} elements from {source.size}")
        return source.with_dims(self.shape.dims)


def reshape(operand: ir.Value, dims: Sequence[int]) -> ir.Value:
    return ReshapeOp.build([operand], shape_of(operand).with_dims(dims))


class TransposeOp(MovementOp, mnemonic="transpose"):
    operand = Operand()
    permutation = Ints()

    def infer(self) -> Shape:
        source = shape_of(self.operand)
        self.require_one_per_dimension(source.rank, "permutation")
        self.require_dimensions("permutation", self.permutation, source.rank)
        return source.with_dims([source.dims[dimension] for dimension in self.permutation])


def transpose(operand: ir.Value, permutation: Sequence[int]) -> ir.Value:
    return TransposeOp.build([operand], permutation=permutation)


class ReverseOp(MovementOp, mnemonic="reverse"):
    operand = Operand()
    dimensions = Ints()

    def infer(self) -> Shape:
        source = shape_of(self.operand)
        self.require_dimensions("dimensions", self.dimensions, source.rank)
        return source


def reverse(operand: ir.Value, dimensions: Sequence[int]) -> ir.Value:
    return ReverseOp.build([operand], dimensions=dimensions)


class SliceOp(MovementOp, mnemonic="slice"):
    operand = Operand()
    start_indices = Ints()
    limit_indices = Ints()
    strides = Ints()

    def infer(self) -> Shape:
        source = shape_of(self.operand)
        self.require_one_per_dimension(source.rank, "start_indices", "limit_indices", "strides")
        bounds = list(zip(self.start_indices, self.limit_indices, self.strides, strict=True))
        for size, (start, limit, stride) in zip(source.dims, bounds, strict=True):
            inside = 0 <= start <= limit <= size and stride > 0
            self.require(inside, f"cannot take {start}:{limit}:{stride} of a dimension of size {size}")
        return source.with_dims([len(range(*each)) for each in bounds])


def slice_(
    operand: ir.Value, starts: Sequence[int], limits: Sequence[int], strides: Sequence[int] | None = None
) -> ir.Value:
    strides = strides or [1] * len(starts)
    return SliceOp.build([operand], start_indices=starts, limit_indices=limits, strides=strides)


class ConcatenateOp(MovementOp, mnemonic="concatenate"):
    operand_count = 1
    variadic = True
    dimension = Int()

    def infer(self) -> Shape:
        shapes, axis = [shape_of(each) for each in self.inputs], self.dimension
        first = shapes[0]
        self.require_dimensions("dimension", (axis,), first.rank)

        def resized(shape: Shape, size: int) -> Shape:
            return shape.with_dims([size if place == axis else old for place, old in enumerate(shape.dims)])

        for shape in shapes:
            self.require(resized(shape, 0) == resized(first, 0), f"cannot join <{first}> and <{shape}> along {axis}")
        return resized(first, sum(shape.dims[axis] for shape in shapes))


def concatenate(operands: Sequence[ir.Value], dimension: int) -> ir.Value:
    return ConcatenateOp.build(operands, dimension=dimension)


class PadOp(MovementOp, mnemonic="pad"):
    operand = Operand()
    padding_value = Operand()
    edge_padding_low = Ints()
    edge_padding_high = Ints()
    interior_padding = Ints()

    def infer(self) -> Shape:
        source = shape_of(self.operand)
        scalar = source.with_dims(())
        self.require(shape_of(self.padding_value) == scalar, f"needs a padding value of type <{scalar}>")
        self.require_one_per_dimension(source.rank, "edge_padding_low", "edge_padding_high", "interior_padding")
        self.require(min(self.interior_padding, default=0) >= 0, "cannot have negative interior padding")
        padding = zip(source.dims, self.edge_padding_low, self.edge_padding_high, self.interior_padding, strict=True)
        dims = [low + size + max(size - 1, 0) * interior + high for size, low, high, interior in padding]
        self.require(min(dims, default=0) >= 0, "removes more elements than there are")
        return source.with_dims(dims)


def pad(
    operand: ir.Value, value: ir.Value, low: Sequence[int], high: Sequence[int], interior: Sequence[int] | None = None
) -> ir.Value:
    interior = interior or [0] * len(low)
    return PadOp.build([operand, value], edge_padding_low=low, edge_padding_high=high, interior_padding=interior)

from dataclasses import dataclass

import numpy as np
from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.declaration import create_op
from hlokit.dialects.shapes import Shape, is_tuple, shape_of
from hlokit.dialects.traversal import attributes_of, body_ops, producer, terminator
from hlokit.lowering.pass_manager import Rewriter


@dataclass(frozen=True)
class Simplify(Rewriter, name="hlo-simplify"):
    """Algebraic simplification. Every rule keeps NaN, infinities and signed zeros.

    Arithmetic on constants is left to LLVM, so that the meaning of an op is written only once.

    Guarantees: an empty array is a constant, and no op reads one.
    """

    def rewrite(self, op: ir.OpView) -> ir.Value | list[ir.Value] | None:
        if (
            not isinstance(op, mhlo.ArrayOp)
            or isinstance(op, mhlo.ConstantOp | mhlo.ComplexOp)
            or is_tuple(op.results[0])
        ):
            return None
        if not any(shape_of(result).size for result in op.results):
            return [mhlo.constant(0, shape_of(result)) for result in op.results]
        match op:
            case mhlo.MovementOp():
                return _simplify_movement(op)
            case mhlo.ElementwiseOp():
                return _simplify_elementwise(op)
            case mhlo.ReduceOp() if op.length == 0:
                return [mhlo.broadcast_in_dim(init, op.shape.dims) for init in op.init_values]
            case mhlo.ReduceOp() if op.length == 1:
                inits = [mhlo.broadcast_in_dim(init, op.shape.dims) for init in op.init_values]
                arrays = [mhlo.reshape(array, op.shape.dims) for array in op.arrays]
                return mhlo.map_([*inits, *arrays], len(arrays), mhlo.copy_of(op.body))
            case mhlo.DynamicSliceOp() if shape_of(op.operand) == op.shape:
                return op.operand
            case mhlo.DynamicUpdateSliceOp() if shape_of(op.update).size in (0, op.shape.size):
                return op.update if shape_of(op.update).size else op.operand
            case mhlo.GatherOp() if shape_of(op.operand).size == 0:
                return mhlo.constant(0, op.shape)
            case mhlo.ScatterOp():
                return op.targets if shape_of(op.updates[0]).size == 0 else _subtraction_as_sum(op)
            case mhlo.AlongOneDimensionOp() if op.shape.dims[op.axis] == 1:
                return list(op.operands)
            case mhlo.MapOp():
                return _without_map(op)
            case mhlo.DotGeneralOp() if shape_of(op.lhs).size == 0:
                return mhlo.constant(0, op.shape)
            case mhlo.IotaOp() if op.shape.dims[op.iota_dimension] == 1:
                return mhlo.constant(0, op.shape)
        return None


def _without_map(op: mhlo.MapOp) -> list[ir.Value] | None:
    """A body of elementwise ops and scalar constants can work on the whole arrays."""
    ops, dims = body_ops(op.body), op.shape.dims
    if not all(isinstance(each, mhlo.ElementwiseOp | mhlo.ConstantOp) and not each.shape.rank for each in ops):
        return None
    arrays = dict(zip(op.body.arguments, op.operands, strict=True))

    def array_of(scalar: ir.Value) -> ir.Value:
        return arrays[scalar] if scalar in arrays else mhlo.broadcast_in_dim(scalar, dims)

    for inner in ops:
        if isinstance(inner, mhlo.ConstantOp):
            arrays[inner.result] = mhlo.broadcast_in_dim(inner.clone().result, dims)
        else:
            result, operands = inner.shape.with_dims(dims).tensor(), list(map(array_of, inner.operands))
            arrays[inner.result] = create_op(inner.operation.name, operands, [result], attributes_of(inner)).result
    return list(map(array_of, terminator(op.body).operands))


def _subtraction_as_sum(op: mhlo.ScatterOp) -> list[ir.Value] | None:
    """Updates that are added may be combined with each other first. Those that are subtracted may not."""
    first, *others = op.body.operations
    is_subtraction = isinstance(first, mhlo.subtract.op) and list(first.operands) == list(op.body.arguments)
    if not is_subtraction or [list(each.operands) for each in others] != [[first.result]] or len(op.results) > 1:
        return None
    return mhlo.scatter(op.targets, op.indices, [mhlo.negate(*op.updates)], op.numbers, mhlo.add, op.unique_indices)


def _simplify_movement(op: mhlo.MovementOp) -> ir.Value | None:
    source, shape = op.operands[0], op.shape
    inner, source_shape = producer(source), shape_of(source)
    if isinstance(op, mhlo.ConcatenateOp):
        operands = [operand for operand in op.operands if shape_of(operand).size]
        if len(operands) == 1:
            return operands[0]
        fillers = [each for each in map(mhlo.splat_value, operands) if each is not None]
        if len(fillers) == len(operands) and len({each.tobytes() for each in fillers}) == 1:
            return mhlo.constant(fillers[0], shape)
        return mhlo.concatenate(operands, op.dimension) if len(operands) < len(op.operands) else None
    if isinstance(op, mhlo.PadOp):
        if source_shape.size == 0:
            return mhlo.broadcast_in_dim(op.padding_value, shape.dims)
        return None if any((*op.edge_padding_low, *op.edge_padding_high, *op.interior_padding)) else source
    if (filler := mhlo.splat_value(source)) is not None:
        return mhlo.constant(filler, shape)
    if source_shape.size == shape.size and _keeps_element_order(op):
        if source_shape == shape:
            return source
        if not isinstance(op, mhlo.ReshapeOp):
            return mhlo.reshape(source, shape.dims)
    match op, inner:
        case mhlo.ReshapeOp(), mhlo.ReshapeOp():
            return mhlo.reshape(inner.operand, shape.dims)
        case mhlo.TransposeOp(), mhlo.TransposeOp():
            return mhlo.transpose(inner.operand, [inner.permutation[each] for each in op.permutation])
        case mhlo.BroadcastInDimOp(), mhlo.BroadcastInDimOp():
            dimensions = [op.broadcast_dimensions[each] for each in inner.broadcast_dimensions]
            return mhlo.broadcast_in_dim(inner.operand, shape.dims, dimensions)
        case mhlo.SliceOp(), mhlo.SliceOp():
            first = map(range, inner.start_indices, inner.limit_indices, inner.strides)
            second = map(slice, op.start_indices, op.limit_indices, op.strides)
            taken = [indices[part] for indices, part in zip(first, second, strict=True)]
            starts, limits = [each.start for each in taken], [each[-1] + 1 for each in taken]
            return mhlo.slice_(inner.operand, starts, limits, [each.step if len(each) > 1 else 1 for each in taken])
    return None


def _keeps_element_order(op: mhlo.MovementOp) -> bool:
    """Whether an op that keeps the number of elements is a reshape."""
    dims = shape_of(op.operands[0]).dims
    match op:
        case mhlo.TransposeOp():
            order = [source for source in op.permutation if dims[source] > 1]
        case mhlo.BroadcastInDimOp():
            order = [target for size, target in zip(dims, op.broadcast_dimensions, strict=True) if size > 1]
        case mhlo.PatchesOp():
            return all(slide.size == slide.stride == 1 for slide in op.slides)
        case mhlo.ReverseOp():
            return all(dims[dimension] == 1 for dimension in op.dimensions)
        case _:
            return isinstance(op, mhlo.ReshapeOp | mhlo.SliceOp)
    return order == sorted(order)


def _simplify_elementwise(op: mhlo.ElementwiseOp) -> ir.Value | None:
    operands, shape = list(op.operands), op.shape
    if op.mnemonic in ("copy", "convert", "bitcast_convert"):
        return operands[0] if shape_of(operands[0]) == shape else None
    if isinstance(op, mhlo.SelectOp):
        if op.on_true == op.on_false:
            return op.on_true
        chosen = mhlo.splat_value(op.predicate)
        return None if chosen is None else op.on_true if chosen else op.on_false
    if op.operand_count != 2 or isinstance(op, mhlo.CompareOp):
        return None
    for other, value in mhlo.splat_operands(op):
        if value.tobytes() == _right_identity(op):
            return other
        if op.mnemonic == "power" and shape.element.is_float:
            return _expand_power(other, float(value), shape)
    return None


def _right_identity(op: mhlo.ElementwiseOp) -> bytes | None:
    """As bytes, since only -0.0 can be added, and only +0.0 subtracted, without changing the sign of a zero."""
    element, one_sided = op.shape.element, {"subtract": 0, "divide": 1, "power": 1}
    value = mhlo.identity_of(op.mnemonic, element) if op.commutative else one_sided.get(op.mnemonic)
    return None if value is None else np.array(value, element.dtype).tobytes()


def _expand_power(base: ir.Value, exponent: float, shape: Shape) -> ir.Value | None:
    if exponent == 2:
        return mhlo.multiply(base, base)
    if exponent == -1:
        return mhlo.divide(mhlo.constant(1, shape), base)
    if abs(exponent) != 0.5 and (abs(exponent) != 1.5 or shape.element.bits < 32):
        return None
    # Unlike a root, a power takes -0 and -inf as if they were positive.
    root = mhlo.abs_(mhlo.sqrt(base) if exponent > 0 else mhlo.rsqrt(base))
    if abs(exponent) == 1.5:
        root = mhlo.multiply(root, mhlo.abs_(base)) if exponent > 0 else mhlo.divide(root, mhlo.abs_(base))
    is_lowest = mhlo.compare(base, "EQ", mhlo.constant(-np.inf, shape))
    return mhlo.select(is_lowest, mhlo.constant(np.inf if exponent > 0 else 0, shape), root)

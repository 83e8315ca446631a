"""The passes that let a reduce read its input together with the reduce that it would have to wait for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np
from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.mhlo.tensor import Tensor, full, where
from hlokit.dialects.shapes import shape_of
from hlokit.dialects.traversal import producer
from hlokit.lowering.combiners import simple_ops
from hlokit.lowering.emitters.chain_analysis import Frame
from hlokit.lowering.emitters.fusion_view import is_hero
from hlokit.lowering.emitters.kernel import SECTOR_BYTES
from hlokit.lowering.pass_manager import Rewriter
from hlokit.lowering.positions import Position, any_position, linearize, operand_reads
from hlokit.lowering.target import target_of


@dataclass(frozen=True)
class _OfLongSums(Rewriter):
    enters_kernels = False
    room: int = 0  # Bytes on chip. 0 stands for the target's shared memory.

    def run(self, module: ir.Module) -> None:
        Rewriter.run(replace(self, room=self.room or target_of(module).shared_bytes_per_block), module)

    def summed(self, op: ir.OpView) -> ir.OpView | None:
        """What makes the terms, if the op is a sum in 32 bits or more over lines that do not fit on chip."""
        if not _reduces_by(op, "add") or not is_hero(op) or not op.shape.element.is_float or op.shape.element.bits < 32:
            return None
        itemsize = op.shape.element.itemsize
        fits = op.length * max(itemsize, min(Frame.of(op).inner * itemsize, SECTOR_BYTES)) <= self.room
        return None if fits else producer(op.arrays[0])


def _reduces_by(op: ir.OpView | None, mnemonic: str) -> TypeGuard[mhlo.ReduceOp]:
    return isinstance(op, mhlo.ReduceOp) and simple_ops(op) == [mnemonic]


def _centered(
    op: mhlo.ReduceOp, value: ir.Value, mnemonic: str, adjusted: Callable[[ir.OpView | None], ir.Value | None]
) -> tuple[Tensor, Tensor] | None:
    """An array and a center for each of its lines, if `value` is their difference.

    The center must be a reduce of the line itself, after any ops whose operand `adjusted` gives.
    """
    difference, position = producer(value), any_position(op.input_dims)
    if not isinstance(difference, mhlo.subtract.op):
        return None
    array, value = difference.operands
    line = linearize([position[each] for each in op.kept_dimensions], op.shape.dims)

    def is_by_line(value: ir.Value, place: Position) -> bool:
        return shape_of(value).size == op.shape.size and linearize(place, shape_of(value).dims) == line

    center = None
    while True:
        center, source = center or (value if is_by_line(value, position) else None), producer(value)
        if isinstance(source, mhlo.BroadcastInDimOp | mhlo.ReshapeOp):
            [(value, position)] = operand_reads(source, position)
        elif center is not None and (operand := adjusted(source)) is not None:
            value = operand
        else:
            break
    is_own = _reduces_by(source, mnemonic) and source.arrays == [array] and source.is_sibling_of(op)
    if center is None or not is_own or not is_by_line(value, position):
        return None
    return Tensor(array), Tensor(center).reshape(op.shape.dims)


def _with_constant(op: mhlo.ElementwiseOp) -> ir.Value | None:
    return next((other for other, _ in mhlo.splat_operands(op)), None)


@dataclass(frozen=True)
class OnePassVariance(_OfLongSums, name="one-pass-variance"):
    """Where a line does not fit on chip, sum its squared deviations without waiting for its mean.

    Counts, means and squared deviations are merged by Chan's formula, in a reduce that is a sibling of the mean's.
    """

    def rewrite(self, op: ir.OpView) -> ir.Value | None:
        square = self.summed(op)
        is_square = isinstance(square, mhlo.multiply.op) and square.operands[0] == square.operands[1]
        if not (square and is_square and (found := _centered(op, square.operands[0], "add", _scaled))):
            return None
        array, center = _from_first_element(op, *found)
        zero = full((), 0, array.element).value
        arrays = [full(array.dims, 1, array.element).value, array.value, full(array.dims, 0, array.element).value]
        _, mean, squares = map(Tensor, mhlo.reduce(arrays, [zero] * 3, op.dimensions, _merge_moments))
        offset = mean - center
        return ((squares + offset * offset * op.length) * 4 + op.init_values[0]).value


def _from_first_element(op: mhlo.ReduceOp, array: Tensor, center: Tensor) -> tuple[Tensor, Tensor]:
    """Half of each one's distance from the first element of its line. A whole distance could overflow.

    Each merge rounds its mean, and that error is squared, so the mean must not be large beside the deviations.
    """
    first = array
    for dimension in op.dimensions:
        first = first.along(dimension, 0, 1)
    half = first.reshape(op.shape.dims) * 0.5
    return array * 0.5 - half.broadcast(array.dims, op.kept_dimensions), center * 0.5 - half


def _scaled(op: ir.OpView | None) -> ir.Value | None:
    """A multiple of a line's sum is NaN where its mean is."""
    return _with_constant(op) if isinstance(op, mhlo.divide.op | mhlo.multiply.op) else None


def _merge_moments(*sides: ir.Value) -> list[ir.Value]:
    """It is written the same with its sides swapped, so that the emitters may take the elements in any order."""
    count, mean, squares, other_count, other_mean, other_squares = map(Tensor, sides)
    total = count + other_count
    share = 1 / total.maximum(1)
    gap = mean.maximum(other_mean) - mean.minimum(other_mean)
    merged = count * share * mean + other_count * share * other_mean
    return [total.value, merged.value, (squares + other_squares + gap * (count * other_count * share) * gap).value]


@dataclass(frozen=True)
class OnePassExponentials(_OfLongSums, name="one-pass-exponentials"):
    """Where a line does not fit on chip, sum the exponentials of a softmax without waiting for its maximum.

    Each partial sum is kept beside the maximum that it is relative to, and rescaled when it meets a larger one.
    """

    def rewrite(self, op: ir.OpView) -> ir.Value | None:
        power = self.summed(op)
        if not isinstance(power, mhlo.exponential.op):
            return None
        if (found := _centered(op, power.operands[0], "maximum", _guarded)) is None:
            return None
        array, center = found
        arrays = [array.value, full(array.dims, 1, array.element).value]
        empty = [full((), value, array.element).value for value in (-np.inf, 0)]
        largest, total = map(Tensor, mhlo.reduce(arrays, empty, op.dimensions, _merge_exponentials))
        return (total * mhlo.exponential((largest - center).value) + op.init_values[0]).value


def _guarded(op: ir.OpView | None) -> ir.Value | None:
    """What is done to a maximum that may be infinite. Neither makes it -inf, which would turn more terms to NaN."""
    if not isinstance(op, mhlo.SelectOp):
        return _with_constant(op) if isinstance(op, mhlo.maximum.op) else None
    test, fallback = producer(op.predicate), mhlo.splat_value(op.on_false)
    is_guard = isinstance(test, mhlo.is_finite.op) and test.operands[0] == op.on_true
    return op.on_true if is_guard and fallback is not None and np.isfinite(fallback) else None


def _merge_exponentials(*sides: ir.Value) -> list[ir.Value]:
    """As symmetric as `_merge_moments`. The side with the maximum is not scaled, so infinities make no NaN here."""
    maximum, total, other_maximum, other_total = map(Tensor, sides)
    largest = maximum.maximum(other_maximum)
    scale = mhlo.exponential((maximum.minimum(other_maximum) - largest).value)
    own, other = (where(each.equals(largest), 1, scale) for each in (maximum, other_maximum))
    return [largest.value, (total * own + other_total * other).value]

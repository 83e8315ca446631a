"""The passes that make sorts cheap: top-k without a full sort, and keys that are computed once."""

from dataclasses import dataclass
from math import isqrt

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.mhlo.tensor import Tensor, iota, stack, where
from hlokit.dialects.shapes import I32, I64, SIGNED, U8
from hlokit.dialects.traversal import body_ops, clone_ops, producer, terminator, used_values
from hlokit.lowering.arithmetic import ceil_div, floor_power_of_two
from hlokit.lowering.formulas import Formulas
from hlokit.lowering.pass_manager import Rewriter

MIN_GROUP = 8  # With smaller groups, sorting their maxima saves too little over sorting everything.
MAX_GROUP = 2048
MAX_PICKS = 8  # Each takes about 8 instructions for each element, and a sort takes hundreds.
MAX_PICKED_LENGTH = 4096  # Such a row stays in registers.
MIN_REGROUPED = 2048  # Fewer maxima are sorted in less time than three more launches take.


def total_order_key(array: Tensor) -> Tensor:
    """Integers that are ordered as the elements are. Floats go from -NaN to +NaN, with -0 below +0."""
    if not array.element.is_float:
        return array.to(U8) if array.element.bits == 1 else array
    return _flip_negatives(array.bitcast(SIGNED[array.element.bits]))


def _flip_negatives(bits: Tensor) -> Tensor:
    """This is its own inverse."""
    return bits ^ (bits >> bits.element.bits - 1 & bits.element.highest)


@dataclass(frozen=True)
class TopKExpander(Rewriter, name="top-k-expander"):
    """Rewrite top-k as one pass over the data, and sorts of little more than the square root of each row.

    The k largest elements lie in the k groups of neighbours that have the largest maxima, whatever the ties.
    A few of a short row are picked one by one instead, in a chain of reductions.

    Guarantees: no topk is left.
    """

    def rewrite(self, op: ir.OpView) -> list[ir.Value] | None:
        if not isinstance(op, mhlo.TopKOp):
            return None
        operand = Tensor(op.operand)
        keys, places = _largest(total_order_key(operand), op.k)
        values = (
            _flip_negatives(keys).bitcast(operand.element) if operand.element.is_float else keys.to(operand.element)
        )
        return [values.value, places.value]


def _largest(keys: Tensor, k: int, min_length: int = 0) -> tuple[Tensor, Tensor]:
    *batch, length = keys.dims
    axis, size = len(batch), min(floor_power_of_two(isqrt(2 * length // max(k, 1))), MAX_GROUP)
    # The reduces of a very short row are nested in each other, not chained.
    may_pick = 0 < k <= min(MAX_PICKS, length // 4) and keys.element.bits <= 32
    has_groups = size >= MIN_GROUP and k and length >= min_length and not (may_pick and k * length <= MAX_PICKED_LENGTH)
    picks = may_pick and (k * size if has_groups else length) <= MAX_PICKED_LENGTH
    if not has_groups:
        places = iota(keys.dims, axis)
    else:
        count, lowest = ceil_div(length, size), keys.element.lowest
        groups = keys.padded(axis, 0, count * size - length, lowest).reshape((*batch, count, size))
        # The barrier has the maxima stored as they are, before places are packed into them.
        maxima = Tensor(*mhlo.optimization_barrier([groups.reduce(mhlo.maximum, [-1], lowest).value]))
        best = _largest(maxima, k, MIN_REGROUPED)[1]
        if not picks:  # Picks break ties by place. The stable sort below needs its groups in order for that.
            best = Tensor(*mhlo.sort([best.value], axis, lambda first, second: mhlo.compare(first, "LT", second)))
        numbers = mhlo.DimensionNumbers((axis + 1,), (axis,), tuple(range(axis)), tuple(range(axis)), (axis,), axis + 1)
        keys = Tensor(mhlo.gather(groups.value, best.value, numbers, (*[1] * (axis + 1), size)))
        places = best.reshape((*batch, k, 1)) * size + iota(keys.dims, -1)
        keys, places = (each.reshape((*batch, k * size)) for each in (keys, places))
    if picks:
        return _picked(keys, places, k, (length + size).bit_length())
    ranked = mhlo.sort([keys.value, places.value], axis, lambda first, second, *_: mhlo.compare(first, "GT", second))
    return Tensor(ranked[0]).along(axis, 0, k), Tensor(ranked[1]).along(axis, 0, k)


def _picked(keys: Tensor, places: Tensor, k: int, place_bits: int) -> tuple[Tensor, Tensor]:
    """With its place in its lowest bits no two keys are equal, so each pick is the largest below the last."""
    element, last = I32 if keys.element.bits + place_bits < 32 else I64, (1 << place_bits) - 1
    packed = keys.to(element) << place_bits | last - places.to(element)
    picks = [packed.reduce(mhlo.maximum, [-1], element.lowest)]
    while len(picks) < k:
        is_left = packed < picks[-1].broadcast(keys.dims, range(len(keys.dims) - 1))
        picks.append(where(is_left, packed, element.lowest).reduce(mhlo.maximum, [-1], element.lowest))
    best = stack(picks)
    return (best >> place_bits).to(keys.element), (last - (best & last)).to(places.element)


@dataclass(frozen=True)
class SortSimplifier(Rewriter, name="sort-simplifier"):
    """Make what a comparator computes from one side alone a further array to sort, so that it is computed once.

    Floats are compared as integers. A bare `<` or `>` between the two sides is no order if there is a NaN, so NaNs
    are put last.
    """

    def rewrite(self, op: ir.OpView) -> ir.Value | list[ir.Value] | None:
        if isinstance(op, mhlo.SortOp):
            return _with_keys_hoisted(op)
        sort = op.operation.parent.opview
        if not isinstance(op, mhlo.CompareOp) or not isinstance(sort, mhlo.SortOp):
            return None
        pair, direction = list(map(Tensor, op.operands)), op.comparison_direction
        sides = list(map(_sides_of(sort).get, op.operands))
        is_result = producer(terminator(sort.body).operands[0]) == op
        is_bare = is_result and direction not in ("EQ", "NE") and sides in ([{0}, {1}], [{1}, {0}])
        if not pair[0].element.is_float or not (is_bare or op.compare_type == "TOTALORDER"):
            return None
        keys = list(map(total_order_key, pair))
        if op.compare_type != "TOTALORDER":
            ascends = (direction[0] == "L") == (sides[0] == {0})
            last = keys[0].element.highest if ascends else keys[0].element.lowest
            keys = [where(x.differs(x), last, where(x.equals(0), 0, key)) for x, key in zip(pair, keys, strict=True)]
        return mhlo.CompareOp.build([key.value for key in keys], comparison_direction=direction)


def _sides_of(op: mhlo.SortOp) -> dict[ir.Value, set[int]]:
    """Which of the two elements, 0 and 1, each value of a comparator depends on."""
    sides = {argument: {place % 2} for place, argument in enumerate(op.body.arguments)}
    for inner in body_ops(op.body):
        found = set().union(*(sides.get(value, set()) for value in used_values(inner)))
        sides.update(dict.fromkeys(inner.results, found))
    return sides


def _with_keys_hoisted(op: mhlo.SortOp) -> list[ir.Value] | None:
    arguments, ops = list(op.body.arguments), body_ops(op.body)
    if any(len(inner.regions) or any(result.type.rank for result in inner.results) for inner in ops):
        return None
    sides = _sides_of(op)
    formulas = Formulas().of(ops, {argument: place // 2 for place, argument in enumerate(arguments)})
    on_both = [inner for inner in ops if len(sides[inner.result]) == 2]
    hoisted = [v for inner in on_both for v in inner.operands if len(sides.get(v, ())) == 1 and v not in arguments]
    keys = {formulas[value]: value for value in hoisted}
    if not keys or len(sides.get(terminator(op.body).operands[0], ())) < 2:
        return None

    def compute_keys(*elements: ir.Value) -> list[ir.Value]:
        mapping = {argument: elements[place // 2] for place, argument in enumerate(arguments)}
        clone_ops([inner for inner in ops if len(sides[inner.result]) < 2], mapping)
        return [mapping[value] for value in keys.values()]

    def compare(*pairs: ir.Value) -> ir.Value:
        mapping = dict(zip(arguments, pairs[2 * len(keys) :], strict=True))
        mapping |= {value: pairs[2 * list(keys).index(formulas[value]) + min(sides[value])] for value in hoisted}
        clone_ops([inner for inner in ops if len(sides[inner.result]) != 1], mapping)
        return mapping[terminator(op.body).operands[0]]

    arrays = list(op.operands)
    return mhlo.sort([*mhlo.map_(arrays, len(keys), compute_keys), *arrays], op.axis, compare)[len(keys) :]

"""What can be proved about a combiner. That decides in which orders it may be applied."""

import math
import operator
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import product

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.shapes import F32, ElementType, Kind, shape_of
from hlokit.dialects.traversal import body_ops, is_used, producer, terminator
from hlokit.lowering.formulas import Formulas
from hlokit.lowering.positions import any_position, operand_reads

MAX_TABULATED_ARRAYS = 3  # A table of up to 4,096 cases, which takes under a second.


def accumulator_type(element: ElementType) -> ElementType:
    """A sum of ones in bf16 would stall at 256."""
    return F32 if element.is_float and element.bits < 32 else element


def simple_ops(op: mhlo.CombiningOp) -> list[str] | None:
    """The mnemonic for each result, if each is one commutative op, such as `add`, of its own two arguments."""
    arguments, results = list(op.body.arguments), list(terminator(op.body).operands)
    mnemonics = []
    for place, inner in enumerate(map(producer, results)):
        if not isinstance(inner, mhlo.ElementwiseOp) or not inner.commutative:
            return None
        if set(inner.operands) != set(arguments[place :: len(results)]):
            return None
        mnemonics.append(inner.mnemonic)
    return mnemonics


def is_commutative(op: mhlo.CombiningOp) -> bool:
    """Whether the body is the same with its sides swapped."""
    formulas = Formulas()

    def numbered(arguments: list[ir.Value]) -> list[Hashable]:
        names = formulas.of(body_ops(op.body), {argument: place for place, argument in enumerate(arguments)})
        return [names.get(value, value) for value in terminator(op.body).operands]

    arguments = list(op.body.arguments)
    half = len(arguments) // 2
    return numbered(arguments) == numbered(arguments[half:] + arguments[:half])


@dataclass(frozen=True)
class Associativity:
    """It holds of all right-hand sides but those with a NaN in one of `skipping` arrays, which change nothing."""

    skipping: tuple[int, ...] = ()


def associativity(op: mhlo.CombiningOp) -> Associativity | None:
    """If that can be proved: for simple ops, and for bodies that only compare and select, such as an argmax.

    The second kind sees nothing but the order of its values, so three of each, and a NaN, cover all cases.
    """
    count = op.output_count()
    if simple_ops(op):
        return Associativity()
    if count > MAX_TABULATED_ARRAYS:
        return None
    values = [(0, 1, 2, math.nan) if shape_of(each).element.is_float else (0, 1, 2) for each in op.results]
    samples = [tuple((str(array), value) for array, value in enumerate(each)) for each in product(*values)]
    table: dict[object, object] = {}
    for left, right in product(samples, repeat=2):
        table[left, right] = result = tuple(_trace_choices(op.body, [*left, *right]) or ())
        if result not in samples:
            return None
    with_nan = [[each for each in samples if math.isnan(each[array][1])] for array in range(count)]
    skipping = [n for n, nans in enumerate(with_nan) if nans and all(table[a, b] == a for a in samples for b in nans)]
    kept = [each for each in samples if not any(each in with_nan[array] for array in skipping)]
    holds = all(table[table[a, b], c] == table[a, table[b, c]] for a, b, c in product(samples, kept, kept))
    return Associativity(tuple(skipping)) if holds else None


def position_operand(op: mhlo.ReduceOp) -> int | None:
    """For an argmax or the like: which of the two arrays counts along the reduced dimension.

    Such a reduce picks one element, and says which. So partial results can be put back in order before they are
    combined, whichever elements they came from.
    """
    if op.output_count() != 2 or len(op.dimensions) != 1:
        return None
    return next((place for place in (0, 1) if _counts_along(op, op.arrays[place]) and _picks_one(op, place)), None)


def _counts_along(op: mhlo.ReduceOp, array: ir.Value) -> bool:
    position = any_position(op.input_dims)
    counted, element = position[op.dimensions[0]], shape_of(array).element
    while isinstance(source := producer(array), mhlo.BroadcastInDimOp | mhlo.ReshapeOp | mhlo.TransposeOp):
        [(array, position)] = operand_reads(source, position)
    fits = element.kind in Kind.INTEGER and op.length - 1 <= element.highest
    return fits and isinstance(source, mhlo.IotaOp) and position[source.iota_dimension] == counted


_COMPARISONS = {
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


def _picks_one(op: mhlo.ReduceOp, counter: int) -> bool:
    """A body that only compares and selects sees nothing but the order of its values, so a few cases cover all."""
    key = 1 - counter
    samples = [0.0, -0.0, 1.0, math.nan] if shape_of(op.arrays[key]).element.is_float else [0, 1]
    for values in product(samples, repeat=2):
        sides = [[("key", value), ("place", place)][:: 1 - 2 * key] for place, value in enumerate(values)]
        results = _trace_choices(op.body, [*sides[0], *sides[1]])
        if results is None or (results[key][0], results[counter][0]) != ("key", "place"):
            return False
        got, picked = results[key][1], values[int(results[counter][1])]
        if str(got) != str(picked) and (got != picked or is_used(op.results[key])):  # The sign of a zero may not show.
            return False
    return True


def _trace_choices(body: ir.Block, arguments: list[tuple[str, float]]) -> list[tuple[str, float]] | None:
    """Follow a body on numbers that are tagged with what they are. None if it does more than choose among them."""
    known = dict(zip(body.arguments, arguments, strict=True))
    for op in body_ops(body):
        if not isinstance(op, mhlo.ElementwiseOp) or any(value not in known for value in op.operands):
            return None
        tags, numbers = zip(*(known[value] for value in op.operands), strict=True)
        if isinstance(op, mhlo.SelectOp) and tags[0] == "truth" and tags[1] == tags[2]:
            known[op.result] = tags[1], numbers[1] if numbers[0] else numbers[2]
        elif len(set(tags)) > 1:
            return None
        elif isinstance(op, mhlo.CompareOp) and op.compare_type != "TOTALORDER":
            known[op.result] = "truth", _COMPARISONS[op.comparison_direction](*numbers)
        elif op.mnemonic in ("and", "or", "not") and tags[0] == "truth":
            known[op.result] = "truth", {"and": all(numbers), "or": any(numbers), "not": not numbers[0]}[op.mnemonic]
        elif op.mnemonic in ("maximum", "minimum"):
            ordered = sorted(numbers, key=lambda each: (each, math.copysign(1, each)), reverse=op.mnemonic == "maximum")
            known[op.result] = tags[0], math.nan if any(map(math.isnan, numbers)) else ordered[0]
        else:
            return None
    returned = terminator(body).operands
    return [known[value] for value in returned] if all(value in known for value in returned) else None

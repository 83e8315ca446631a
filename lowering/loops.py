"""What can be proved about a loop: how often it runs, and which arrays it fills a slice at a time."""

import operator
from dataclasses import dataclass

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.shapes import Kind, shape_of
from hlokit.dialects.traversal import blocks_of, is_used, producer, terminator, walk
from hlokit.lowering.arithmetic import ceil_div
from hlokit.lowering.index import Index, as_index, variable

MAX_DEPTH = 16  # Of the expressions that are followed back to a counter.
_ORDERINGS = {"LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge}


def _number(value: ir.Value) -> int | None:
    is_integer = shape_of(value).size == 1 and shape_of(value).element.kind in Kind.INTEGER
    found = mhlo.splat_value(value) if is_integer else None
    return None if found is None else int(found)


def holds_loop(op: ir.OpView) -> bool:
    """If so, it must not be run on values that the program never gives it: it might not end."""
    return any(isinstance(inner, mhlo.WhileOp) for inner in walk(op))


def counters(op: mhlo.WhileOp) -> dict[int, tuple[int, int]]:
    """By their places in the state: integers that start at a constant and step by a constant, with those two."""
    body, found = blocks_of(op)[1], {}
    for place, (argument, initial, stepped) in enumerate(
        zip(body.arguments, op.operands, terminator(body).operands, strict=True)
    ):
        update, start = producer(stepped), _number(initial)
        if isinstance(update, mhlo.add.op | mhlo.subtract.op) and start is not None:
            for own, step in mhlo.splat_operands(update):
                if own == argument and step:
                    found[place] = start, int(step) if update.commutative else -int(step)
    return found


def trip_count(op: mhlo.WhileOp) -> int | None:
    """Known if the condition compares a counter with a constant, which it reaches without wrapping."""
    condition = blocks_of(op)[0]
    test = producer(terminator(condition).operands[0])
    if not isinstance(test, mhlo.CompareOp) or test.comparison_direction not in _ORDERINGS:
        return None
    for place, (start, step) in counters(op).items():
        for own, other, sign in (test.lhs, test.rhs, 1), (test.rhs, test.lhs, -1):
            if own != condition.arguments[place] or (limit := _number(other)) is None:
                continue
            direction, element = test.comparison_direction, shape_of(own).element
            sign *= 1 if direction[0] == "L" else -1
            room = sign * (limit - start) + (direction[1] == "E")
            if room <= 0:
                return 0
            count = ceil_div(room, abs(step))
            return count if sign * step > 0 and element.lowest <= start + count * step <= element.highest else None
    return None


def stacking_update(op: mhlo.WhileOp, place: int) -> mhlo.DynamicUpdateSliceOp | None:
    """The update of a part of the state, such as a scan's output, of which the loop otherwise only takes slices."""
    condition, body = blocks_of(op)
    update, argument = producer(terminator(body).operands[place]), body.arguments[place]
    if (
        not isinstance(update, mhlo.DynamicUpdateSliceOp)
        or update.operand != argument
        or is_used(condition.arguments[place])
    ):
        return None
    others = [use.owner.opview for use in argument.uses if use.owner.opview != update or use.operand_number]
    are_slices = all(isinstance(each, mhlo.DynamicSliceOp) and each.shape == shape_of(update.update) for each in others)
    return update if are_slices and len(list(update.result.uses)) == 1 else None


def slices_of(update: mhlo.DynamicUpdateSliceOp) -> list[mhlo.DynamicSliceOp]:
    return [use.owner.opview for use in update.operand.uses if isinstance(use.owner.opview, mhlo.DynamicSliceOp)]


@dataclass(frozen=True)
class _Iteration:
    """The integers of a loop's body as expressions of the iteration's number."""

    known: dict[ir.Value, Index | None]  # The counters, and each value that has been followed.

    def index(self, value: ir.Value, depth: int = 0) -> Index | None:
        op, number = producer(value), _number(value)
        if number is not None or value in self.known:
            found = self.known.get(value) if number is None else as_index(number)
        elif depth < MAX_DEPTH and isinstance(op, mhlo.ElementwiseOp):
            found = self.known[value] = self._follow(op, depth + 1)
        else:
            return None
        element = shape_of(value).element
        return (
            found
            if found and element.kind in Kind.INTEGER and element.lowest <= found.lo <= found.hi <= element.highest
            else None
        )

    def _follow(self, op: mhlo.ElementwiseOp, depth: int) -> Index | None:
        test = producer(op.operands[0])
        if (
            isinstance(op, mhlo.SelectOp)
            and isinstance(test, mhlo.CompareOp)
            and test.comparison_direction in _ORDERINGS
        ):
            lhs, rhs = (self.index(each, depth) for each in test.operands)
            holds = _ORDERINGS[test.comparison_direction](lhs, rhs) if lhs and rhs else None
            is_decided = holds is not None and (holds.always or holds.never)
            return self.index(op.on_true if holds.always else op.on_false, depth) if is_decided else None  # type: ignore[union-attr]
        match op.mnemonic, [self.index(each, depth) for each in op.operands] if len(op.operands) <= 2 else []:
            case "convert", [Index() as operand]:
                return operand
            case "add" | "subtract", [Index() as lhs, Index() as rhs]:
                return lhs + rhs if op.commutative else lhs - rhs
            case "multiply", [Index() as lhs, Index() as rhs] if not (lhs.terms and rhs.terms):
                return lhs * rhs.constant if lhs.terms else rhs * lhs.constant
        return None


def is_filled(op: mhlo.WhileOp, place: int) -> bool:
    """Whether the loop writes every element of a part of its state, and reads none."""
    update, count = stacking_update(op, place), trip_count(op)
    if update is None or not count or slices_of(update):
        return False
    number, arguments = variable(0, count - 1), blocks_of(op)[1].arguments
    iteration = _Iteration({arguments[each]: start + number * step for each, (start, step) in counters(op).items()})
    extents = zip(update.starts, shape_of(update.update).dims, update.shape.dims, strict=True)
    match [(iteration.index(start), size, whole) for start, size, whole in extents if size < whole]:
        case [(Index() as start, size, whole)]:
            return count * size == whole and start in (number * size, (count - 1 - number) * size)
    return False

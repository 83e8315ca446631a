"""Values inside a kernel, with operators, so that emitters read like the code that they make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Union

import numpy as np
from mlir import ir

from hlokit.dialects.shapes import BOOL, ELEMENT_TYPES, F32, F64, I32, U32, UNSIGNED, ElementType, Kind

Operand = Union["Reg", float]

# The predicates of arith.cmpi and arith.cmpf. Only "not equal" holds for a NaN.
_SIGNED = {"EQ": 0, "NE": 1, "LT": 2, "LE": 3, "GT": 4, "GE": 5}
_UNSIGNED = {"EQ": 0, "NE": 1, "LT": 6, "LE": 7, "GT": 8, "GE": 9}
_FLOAT = {"EQ": 1, "GT": 2, "GE": 3, "LT": 4, "LE": 5, "NE": 13}


def type_of(name: str, lanes: int = 1) -> ir.Type:
    return ir.Type.parse(name if lanes == 1 else f"vector<{lanes}x{name}>")


def emit(name: str, result: ir.Type, *operands: ir.Value, **attributes: ir.Attribute) -> ir.Value:
    """Insert an op with one result. This is several times faster than the bindings' generated builders."""
    return ir.Operation.create(name, [result], operands, attributes).result


def _operator(float_op: str, signed_op: str, unsigned_op: str = "") -> Callable[["Reg", Operand], "Reg"]:
    def build(lhs: "Reg", rhs: Operand) -> "Reg":
        kind = lhs.element.kind
        name = float_op if kind is Kind.FLOAT else signed_op if kind is Kind.SIGNED else unsigned_op or signed_op
        # A multiply and an add may fuse, but not in 16 bits, where that changes results visibly.
        if name in ("addf", "subf", "mulf") and lhs.element.bits >= 32:
            return apply(f"arith.{name}", lhs, rhs, fastmath=ir.Attribute.parse("#arith.fastmath<contract>"))
        return apply(f"arith.{name}", lhs, rhs)

    return build


@dataclass(frozen=True, eq=False)
class Reg:
    """One element, or a vector of them. An operator widens a single element, or a Python number, to fit the other.

    Operators are the bare instructions. `scalar_ops.py` builds HLO's ops from them, with their edge cases.
    """

    value: ir.Value
    element: ElementType
    lanes: int = 1

    __add__ = _operator("addf", "addi")
    __sub__ = _operator("subf", "subi")
    __mul__ = _operator("mulf", "muli")
    __floordiv__ = _operator("divf", "divsi", "divui")
    __mod__ = _operator("remf", "remsi", "remui")
    __and__ = _operator("", "andi")
    __or__ = _operator("", "ori")
    __xor__ = _operator("", "xori")
    __lshift__ = _operator("", "shli")
    __rshift__ = _operator("", "shrsi", "shrui")
    maximum = _operator("maximumf", "maxsi", "maxui")
    minimum = _operator("minimumf", "minsi", "minui")

    @staticmethod
    def of(value: ir.Value) -> "Reg":
        """An SSA value, with its integers taken as signed."""
        if isinstance(value.type, ir.VectorType):
            return Reg(value, ELEMENT_TYPES[str(value.type.element_type)], value.type.shape[0])
        return Reg(value, ELEMENT_TYPES[str(value.type)])

    def __invert__(self) -> "Reg":
        return self ^ -1

    def compare(self, direction: str, other: Operand) -> "Reg":
        kind = self.element.kind
        table = _FLOAT if kind is Kind.FLOAT else _SIGNED if kind is Kind.SIGNED else _UNSIGNED
        predicate = ir.IntegerAttr.get(type_of("i64"), table[direction])
        return apply("arith.cmpf" if kind is Kind.FLOAT else "arith.cmpi", self, other, gives=BOOL, predicate=predicate)

    def equals(self, other: Operand) -> "Reg":
        return self.compare("EQ", other)

    def __lt__(self, other: Operand) -> "Reg":
        return self.compare("LT", other)

    def __ge__(self, other: Operand) -> "Reg":
        return self.compare("GE", other)

    def __bool__(self) -> bool:
        raise TypeError("a Reg is known only at run time: use select() or kernel.when()")

    def like(self, other: Operand) -> "Reg":
        """A number as a constant of this type. A Reg stays as it is."""
        return other if isinstance(other, Reg) else constant(other, self.element, self.lanes)

    def broadcast(self, lanes: int) -> "Reg":
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"{self.lanes} lanes cannot become {lanes}"  # Or MLIR would abort, later.
        return Reg(
            emit("vector.broadcast", type_of(self.element.register_name, lanes), self.value), self.element, lanes
        )

    def __getitem__(self, places: int | Sequence[int]) -> "Reg":
        """One lane, or a vector of the given lanes."""
        places = [places] if isinstance(places, int) else list(places)
        if self.lanes == 1 or places == list(range(self.lanes)):
            return self
        result, listed = type_of(self.element.register_name, len(places)), ir.DenseI64ArrayAttr.get(places)
        if len(places) == 1:
            return Reg(emit("vector.extract", result, self.value, static_position=listed), self.element)
        return Reg(emit("vector.shuffle", result, self.value, self.value, mask=listed), self.element, len(places))

    def bitcast(self, element: ElementType) -> "Reg":
        """The same bits as another type. If that has another width, the number of lanes changes."""
        if element.register_name == self.element.register_name:
            return Reg(self.value, element, self.lanes)
        if element.bits == self.element.bits:
            return apply("arith.bitcast", self, gives=element)
        lanes, value = self.lanes * self.element.bits // element.bits, self.value
        if self.lanes == 1:
            value = emit("vector.broadcast", ir.Type.parse(f"vector<1x{self.element.register_name}>"), value)
        value = emit("vector.bitcast", ir.Type.parse(f"vector<{lanes}x{element.register_name}>"), value)
        if lanes == 1:
            first = ir.DenseI64ArrayAttr.get([0])
            value = emit("vector.extract", type_of(element.register_name), value, static_position=first)
        return Reg(value, element, lanes)

    def to(self, target: ElementType) -> "Reg":
        """Convert as HLO does: floats round to nearest, and saturate on their way to an integer, where NaN is 0."""
        source = self.element
        if source is target:
            return self
        if target is BOOL:
            return self.compare("NE", 0)
        if not source.is_float and not target.is_float:
            if source.bits == target.bits:
                return self.bitcast(target)
            widen = "extsi" if source.kind is Kind.SIGNED else "extui"
            return apply(f"arith.{widen if source.bits < target.bits else 'trunci'}", self, gives=target)
        if source.is_float and source.bits < 32 and target is not F32:
            return self.to(F32).to(target)
        if target.is_float and target.bits < 32 and source is not F32:
            return self.to_f32_for_rounding().to(target)
        if source.is_float and target.is_float:
            return apply("arith.extf" if source.bits < target.bits else "arith.truncf", self, gives=target)
        if target.is_float:
            return apply("arith.sitofp" if source.kind is Kind.SIGNED else "arith.uitofp", self, gives=target)
        inside = apply("arith.fptosi" if target.kind is Kind.SIGNED else "arith.fptoui", self, gives=target)
        saturated = select(
            self >= target.highest + 1, target.highest, select(self < target.lowest, target.lowest, inside)
        )
        return select(self.equals(self), saturated, 0)

    def to_f32_for_rounding(self) -> "Reg":
        """An f32 that a further rounding takes to the same value as it would take an f64. It is rounded to odd."""
        if self.element is not F64:
            return self.to(F32)
        nearest = apply("arith.truncf", self, gives=F32)
        bits, exact, rounded = nearest.bitcast(I32), apply("math.absf", self), apply("math.absf", nearest.to(F64))
        return select(exact < rounded, (bits - 1) | 1, select(rounded < exact, bits | 1, bits)).bitcast(F32)


def constant(number: float | np.ndarray, element: ElementType, lanes: int = 1) -> Reg:
    """An integer that is out of range wraps."""
    if element.is_float:
        text = hex(int(np.array(number, element.dtype).view(f"u{element.itemsize}")))
    elif element is BOOL:
        text = "true" if number else "false"
    else:
        half = 1 << element.bits - 1
        text = str((int(number) + half) % (2 * half) - half)
    type_ = type_of(element.register_name, lanes)
    literal = f"dense<{text}> : {type_}" if lanes > 1 else text if element is BOOL else f"{text} : {type_}"
    return Reg(emit("arith.constant", type_, value=ir.Attribute.parse(literal)), element, lanes)


def index_constant(number: int) -> ir.Value:
    return emit("arith.constant", type_of("index"), value=ir.IntegerAttr.get(type_of("index"), number))


def apply(name: str, first: Reg, *others: Operand, gives: ElementType | None = None, **attributes: ir.Attribute) -> Reg:
    """An elementwise op of an upstream dialect."""
    operands = [first, *map(first.like, others)]
    lanes, element = max(each.lanes for each in operands), gives or first.element
    values = [each.broadcast(lanes).value for each in operands]
    return Reg(emit(name, type_of(element.register_name, lanes), *values, **attributes), element, lanes)


def select(condition: Reg, on_true: Operand, on_false: Operand) -> Reg:
    """At least one of the choices is a Reg."""
    model = on_true if isinstance(on_true, Reg) else on_false
    assert isinstance(model, Reg)
    return apply("arith.select", condition, model.like(on_true), model.like(on_false), gives=model.element)


def from_lanes(lanes: Sequence[Reg]) -> Reg:
    if len(lanes) == 1:
        return lanes[0]
    type_ = type_of(lanes[0].element.register_name, len(lanes))
    return Reg(emit("vector.from_elements", type_, *(each.value for each in lanes)), lanes[0].element, len(lanes))


def to_words(value: Reg) -> list[Reg]:
    """The bits of a single element, as one or two u32."""
    bits = value if value.element is BOOL else value.bitcast(UNSIGNED[value.element.bits])
    return [bits.to(U32), (bits >> 32).to(U32)] if value.element.bits == 64 else [bits.to(U32)]


def from_words(words: Sequence[Reg], element: ElementType) -> Reg:
    low, *high = (word.to(BOOL if element is BOOL else UNSIGNED[element.bits]) for word in words)
    return (low | high[0] << 32 if high else low).bitcast(element)


def lane_by_lane(build: Callable[..., Reg], *operands: Reg) -> Reg:
    """Apply a function of single elements to vectors."""
    lanes = max(each.lanes for each in operands)
    return from_lanes([build(*(each[place] for each in operands)) for place in range(lanes)])

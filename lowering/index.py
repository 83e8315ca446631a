"""Integer expressions that know their range, so that div and mod fold, guards vanish and alignment is provable.

An Index is a constant plus a weighted sum of atoms. It is plain data: `emitters/kernel.py` turns it into ops.

    >>> flat = 4 * variable(0, 99) + lane(4)
    >>> (flat // 8).lanes, (flat % 8).lanes  # Four neighbours lie in one row of eight.
    (1, 4)
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from math import gcd


class Atom:
    """A factor that is not linear in others. It has `lanes` values at once: one for each lane of a vector."""

    lo: int
    hi: int
    lanes: int

    def substituted(self, replace: "Replacement") -> "Index":
        return replace(self) or Index({self: 1})


Replacement = Callable[[Atom], "Index | None"]


@dataclass(frozen=True, eq=False)
class Variable(Atom):
    """A number known only at run time. `value` is the SSA value that holds it, if it is in a kernel."""

    lo: int
    hi: int
    value: object = None
    lanes: int = 1


class Unknown(Variable):
    """In an analysis, stands for an index that an op finds by itself, such as a reduce's step or a gather's start.

    Its `value` is the position that it is read from, if there is one.
    """


@dataclass(frozen=True)
class Lane(Atom):
    """The place of an element in its vector."""

    lo: int
    hi: int
    lanes: int


@dataclass(frozen=True)
class Element(Atom):
    """One lane of a variable that has several."""

    variable: Variable
    place: int
    lo: int
    hi: int
    lanes: int = 1


@dataclass(frozen=True)
class Derived(Atom):
    operand: "Index"

    @property
    def lanes(self) -> int:  # type: ignore[override]
        return self.operand.lanes


@dataclass(frozen=True)
class Quotient(Derived):
    """The operand is never negative, so this is the hardware's unsigned division."""

    divisor: int
    lo: int
    hi: int

    def substituted(self, replace: Replacement) -> "Index":
        return self.operand.substituted(replace) // self.divisor


@dataclass(frozen=True)
class Remainder(Derived):
    divisor: int
    lo: int
    hi: int

    def substituted(self, replace: Replacement) -> "Index":
        return self.operand.substituted(replace) % self.divisor


@dataclass(frozen=True)
class Clamp(Derived):
    lo: int
    hi: int

    def substituted(self, replace: Replacement) -> "Index":
        return self.operand.substituted(replace).clamp(self.lo, self.hi)


class Index:
    """`==` compares the expressions themselves. `<`, `<=`, `>` and `>=` give a Condition on their values."""

    def __init__(self, terms: dict[Atom, int], constant: int = 0) -> None:
        lo, hi, lanes = constant, constant, 1
        for atom, weight in terms.items():
            lo += weight * (atom.lo if weight > 0 else atom.hi)
            hi += weight * (atom.hi if weight > 0 else atom.lo)
            lanes = max(lanes, atom.lanes)
        self.terms, self.constant, self.lo, self.hi, self.lanes = terms, constant, lo, hi, lanes
        self._hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return not self.terms and self.constant == other
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __repr__(self) -> str:
        return " + ".join([*(f"{weight}*{atom}" for atom, weight in self.terms.items()), str(self.constant)])

    def __add__(self, other: "IndexLike") -> "Index":
        if isinstance(other, int):
            return Index(self.terms, self.constant + other) if other else self
        if not self.terms:
            return other + self.constant
        terms = dict(self.terms)
        for atom, weight in other.terms.items():
            if total := terms.get(atom, 0) + weight:
                terms[atom] = total
            else:
                del terms[atom]
        return Index(terms, self.constant + other.constant)

    def __mul__(self, factor: int) -> "Index":
        if factor == 1:
            return self
        terms = {atom: weight * factor for atom, weight in self.terms.items()} if factor else {}
        return Index(terms, self.constant * factor)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Index":
        return self * -1

    def __sub__(self, other: "IndexLike") -> "Index":
        return self + -other

    def __rsub__(self, other: int) -> "Index":
        return -self + other

    def __floordiv__(self, divisor: int) -> "Index":
        whole, rest = self._split(divisor)
        if rest.hi < divisor:
            return whole
        if factored := rest._factor(divisor):
            factor, coarse, _ = factored
            return whole + coarse // (divisor // factor)
        for atom, weight in rest.terms.items():
            if weight == 1 and isinstance(atom, Quotient):  # (e // a + r) // b is (e + a r) // (a b).
                dividend = atom.operand + (rest - of(atom)) * atom.divisor
                if _is_no_wider(dividend, rest, atom.operand):
                    return whole + dividend // (atom.divisor * divisor)
        if isinstance(sole := rest._sole_atom(), Remainder) and sole.divisor % divisor == 0:
            return whole + sole.operand // divisor % (sole.divisor // divisor)
        return whole + of(Quotient(rest, divisor, rest.lo // divisor, rest.hi // divisor))

    def __mod__(self, divisor: int) -> "Index":
        _, rest = self._split(divisor)
        if rest.hi < divisor:
            return rest
        if factored := rest._factor(divisor):
            factor, coarse, fine = factored
            return coarse % (divisor // factor) * factor + fine
        if isinstance(atom := rest._sole_atom(), Remainder) and atom.divisor % divisor == 0:
            return atom.operand % divisor
        return of(Remainder(rest, divisor, 0, divisor - 1))

    def _split(self, divisor: int) -> "tuple[Index, Index]":
        """`whole` and `rest`, where self is `whole * divisor + rest` and the least `rest` is in [0, divisor)."""
        whole = {atom: weight // divisor for atom, weight in self.terms.items() if weight % divisor == 0}
        rest = Index({atom: weight for atom, weight in self.terms.items() if weight % divisor}, self.constant)
        carry = rest.lo // divisor
        return Index(whole, carry), rest - carry * divisor

    def _factor(self, divisor: int) -> "tuple[int, Index, Index] | None":
        """A `factor` of the divisor, `coarse` and `fine`, where self is `factor * coarse + fine` with no carry."""
        for factor in sorted({gcd(weight, divisor) for weight in self.terms.values()} - {1}, reverse=True):
            coarse, fine = self._split(factor)
            if fine.hi < factor:
                return factor, coarse, fine
        return None

    def _sole_atom(self) -> Atom | None:
        return next(iter(self.terms)) if not self.constant and list(self.terms.values()) == [1] else None

    def ceil_div(self, divisor: int) -> "Index":
        return (self + (divisor - 1)) // divisor

    def clamp(self, lo: int | None, hi: int | None) -> "Index":
        """The nearest value in [lo, hi]. None is no bound."""

        def nearest(value: int) -> int:
            value = value if lo is None else max(value, lo)
            return value if hi is None else min(value, hi)

        least, most = nearest(self.lo), nearest(self.hi)
        if (least, most) == (self.lo, self.hi):
            return self
        if least == most:
            return as_index(least)
        step = gcd(self.constant, least, most, *self.terms.values())  # Kept outside, where it shows the alignment.
        return of(Clamp(self // step, least // step, most // step)) * step

    def residue(self, modulus: int) -> int | None:
        """The value modulo `modulus`, if that is always the same."""
        for atom, weight in self.terms.items():
            if isinstance(atom, Remainder) and weight % modulus and weight * atom.divisor % modulus == 0:
                return (self + (atom.operand - of(atom)) * weight).residue(modulus)
        return None if any(weight % modulus for weight in self.terms.values()) else self.constant % modulus

    def recombined(self) -> "Index":
        """Undo splits: `e % k + k * (e // k)` is `e`, and `e % k + k * (e // k % n)` is `e % (k n)`."""
        for atom, weight in self.terms.items():
            if not isinstance(atom, Remainder):
                continue
            quotient, step = atom.operand // atom.divisor, weight * atom.divisor
            without = self - of(atom) * weight
            if all(self.terms.get(part) == times * step for part, times in quotient.terms.items()):
                return (without - quotient * step + atom.operand * weight).recombined()
            for other, other_weight in self.terms.items():
                if not isinstance(other, Remainder) or other_weight != step:
                    continue
                if not quotient.terms.items() <= other.operand.terms.items():
                    continue
                dividend = atom.operand + (other.operand - quotient) * atom.divisor
                if _is_no_wider(dividend, atom.operand, other.operand):
                    joined = dividend % (atom.divisor * other.divisor)
                    return (without - of(other) * step + joined * weight).recombined()
        return self

    def substituted(self, replace: Replacement) -> "Index":
        """The expression with its variables and lanes replaced, wherever `replace` gives something."""
        return self._with_atoms(lambda atom: atom.substituted(replace))

    def _with_atoms(self, new: "Callable[[Atom], Index]") -> "Index":
        return sum((new(atom) * weight for atom, weight in self.terms.items()), as_index(self.constant))

    def at_lane(self, place: int) -> "Index":
        """The expression for one lane of the vector."""
        if self.lanes == 1:
            return self

        def replace(atom: Atom) -> Index | None:
            if isinstance(atom, Variable) and atom.lanes > 1:
                return of(Element(atom, place, atom.lo, atom.hi))
            return as_index(place) if isinstance(atom, Lane) else None

        return self._with_atoms(lambda atom: atom.substituted(replace) if atom.lanes > 1 else of(atom))

    def variables(self) -> set[Atom]:
        return {
            each for atom in self.terms for each in (atom.operand.variables() if isinstance(atom, Derived) else [atom])
        }

    def without_unknowns(self) -> "Index":
        return self.substituted(lambda atom: as_index(atom.lo) if isinstance(atom, Unknown) else None)

    def lane_stride(self) -> int | None:
        """The difference between neighbouring lanes, if it is always the same."""
        varying = [(atom, weight) for atom, weight in self.terms.items() if atom.lanes > 1]
        if not all(isinstance(atom, Lane) for atom, _ in varying):
            return None
        return sum(weight for _, weight in varying)

    def __ge__(self, other: "IndexLike") -> "Condition":
        return Condition.of([self - other])

    def __gt__(self, other: "IndexLike") -> "Condition":
        return self >= other + 1

    def __le__(self, other: "IndexLike") -> "Condition":
        return Condition.of([other - self])

    def __lt__(self, other: "IndexLike") -> "Condition":
        return self <= other - 1


IndexLike = Index | int


def _is_no_wider(dividend: Index, *replaced: Index) -> bool:
    """A rule that scales a dividend up must not make its division take 64 bits, nor overflow them when repeated."""
    return dividend.hi < (1 << 31 if max(each.hi for each in replaced) < 1 << 31 else 1 << 60)


def of(atom: Atom) -> Index:
    return as_index(atom.lo) if atom.lo == atom.hi else Index({atom: 1})


def as_index(value: IndexLike) -> Index:
    return value if isinstance(value, Index) else Index({}, value)


def variable(lo: int, hi: int, value: object = None) -> Index:
    return of(Variable(lo, hi, value))


@cache
def lane(lanes: int) -> Index:
    """0 in the first lane of a vector, 1 in the next, and so on."""
    return of(Lane(0, lanes - 1, lanes))


@dataclass(frozen=True)
class Condition:
    """True where none of the expressions is negative. Those that cannot be are left out."""

    nonnegative: tuple[Index, ...] = ()

    @staticmethod
    def of(expressions: Iterable[Index]) -> "Condition":
        return Condition(tuple(dict.fromkeys(_reduced(each) for each in expressions if each.lo < 0)))

    @property
    def always(self) -> bool:
        return not self.nonnegative

    @property
    def never(self) -> bool:
        return any(each.hi < 0 for each in self.nonnegative)

    @property
    def lanes(self) -> int:
        return max((each.lanes for each in self.nonnegative), default=1)

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(tuple(dict.fromkeys(self.nonnegative + other.nonnegative)))

    def __bool__(self) -> bool:
        raise TypeError("a Condition is decided at run time: use kernel.when(), .always or .never")

    def in_all_lanes(self) -> "Condition | None":
        """The condition that this one holds in every lane, if testing the first or last lane decides that."""
        strides = [each.lane_stride() for each in self.nonnegative]
        if None in strides:
            return None
        worst = (self.lanes - 1 if stride and stride < 0 else 0 for stride in strides)
        return Condition.of(each.at_lane(place) for each, place in zip(self.nonnegative, worst, strict=True))


def _reduced(expression: Index) -> Index:
    """An expression with the same sign, less what cannot change it: `4 t + lane - 8` has the sign of `t - 2`."""
    for factor in sorted({abs(weight) for weight in expression.terms.values()} - {1}, reverse=True):
        coarse, fine = expression._split(factor)
        if fine.hi < factor:
            return _reduced(coarse)
    return expression

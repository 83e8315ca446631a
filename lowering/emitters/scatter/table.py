"""Rows of a scatter's outputs in shared memory, which the threads of a block combine their updates into."""

from collections.abc import Iterable

from hlokit.dialects import mhlo
from hlokit.dialects.shapes import BOOL, I32, U32, ElementType, Kind
from hlokit.lowering.combiners import accumulator_type
from hlokit.lowering.emitters.atomics import combine_into
from hlokit.lowering.emitters.combiner import Values
from hlokit.lowering.emitters.kernel import Kernel
from hlokit.lowering.emitters.memory import shared_buffer
from hlokit.lowering.emitters.registers import constant
from hlokit.lowering.emitters.scatter.problem import Scatter
from hlokit.lowering.index import Index

_ON_BOOLS = {"add": "or", "multiply": "and"}  # A sum of words could overflow to 0.


def _word_type(element: ElementType) -> ElementType:
    """Shared memory has atomics for whole words only."""
    if element.is_float or element.bits >= 32:
        return accumulator_type(element)
    return I32 if element.kind is Kind.SIGNED else U32


def table_bytes(size: int, elements: Iterable[ElementType]) -> int:
    """What a Table takes for an array of each type, all of one size."""
    return size * sum(_word_type(element).itemsize for element in elements)


class Table:
    """For each array, [rows, width, copies] words that start as the identity. A barrier must follow the constructor."""

    def __init__(self, kernel: Kernel, scatter: Scatter, mnemonics: list[str], rows: int, copies: int = 1) -> None:
        self._kernel, self._scatter, self._copies = kernel, scatter, copies
        pairs = list(zip(mnemonics, scatter.elements, strict=True))
        self.ops = [_ON_BOOLS.get(name, name) if element is BOOL else name for name, element in pairs]
        self.identities = [constant(mhlo.identity_of(name, each), each).to(_word_type(each)) for name, each in pairs]
        self.arrays = [shared_buffer(kernel, rows * scatter.width * copies, each.element) for each in self.identities]
        for array, identity in zip(self.arrays, self.identities, strict=True):
            array.fill(identity)

    def add(self, row: Index, values: Values) -> None:
        """Combine an element for each column of each array into this thread's copy of a row."""
        width, copies = self._scatter.width, self._copies
        for place, value in enumerate(values):
            array, column = divmod(place, width)
            address = (row * width + column) * copies + self._kernel.thread % copies
            combine_into(self._scatter.instruction.target, self.ops[array], self.arrays[array], address, value)

"""A fusion as the emitters see it: what it stores, and where in memory that comes from."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.shapes import Dims, Shape
from hlokit.dialects.traversal import producer
from hlokit.lowering.emitters.memory import Storage, Window
from hlokit.lowering.index import Atom, Index, Unknown, as_index, variable
from hlokit.lowering.positions import Position, Read, any_position, delinearize, operand_reads, reshaped, unrolled_reads

# Unrolling stops at about this many of a fusion's ops. Past it, compile time grows and latency is hidden anyway.
UNROLL_OPS = 160
MAX_NESTED_LENGTH = 8  # A reduce up to this long is unrolled like any other producer.
# By op class. `dispatch.py` enters those for scans, sorts and products, and users may enter more.
EMITTERS: dict[type, Callable[[Any, "FusionView", Any], None]] = {}


def is_hero(op: ir.OpView) -> bool:
    """Whether an op needs its own emitter, around which the rest of its fusion is arranged."""
    is_large_reduce = isinstance(op, mhlo.ReduceOp) and op.length > MAX_NESTED_LENGTH
    return is_large_reduce or isinstance(op, mhlo.AlongOneDimensionOp | mhlo.DotGeneralOp) or type(op) in EMITTERS


@dataclass(frozen=True)
class Access:
    storage: Storage
    address: Index


@dataclass(frozen=True)
class FusionView:
    """The outputs have one size. `sources` has the storage of each load, and of each constant that is no splat."""

    outputs: list[tuple[ir.Value, Storage]]
    sources: Mapping[ir.Value, Storage]
    ops: list[ir.OpView]
    unrolls_fully: bool = False  # For nested reduces of arrays that are in registers.

    @property
    def shape(self) -> Shape:
        """The first output's. A position of the fusion is a position in this shape."""
        return self.outputs[0][1].shape

    @property
    def layout(self) -> Dims:
        return self.outputs[0][1].layout

    @cached_property
    def own_ops(self) -> list[ir.OpView]:
        """Those that are not inside another, such as a combiner's."""
        block = self.ops[-1].operation.block
        return [op for op in self.ops if op.operation.block == block]

    def position(self, address: Index) -> Position:
        """The position that the first output stores at an address."""
        return delinearize(address, self.shape.dims, self.layout)

    def roots(self, position: Position) -> list[Read]:
        return [(value, reshaped(position, self.shape.dims, to.shape.dims)) for value, to in self.outputs]

    def all_roots(self, position: Position) -> list[Read]:
        """With the starts of an output that is a window, which may come from the same ops."""
        starts = [(start, ()) for _, to in self.outputs if isinstance(to, Window) for start in to.starts]
        return [*self.roots(position), *starts]

    @cached_property
    def used_in_place(self) -> list[ir.OpView]:
        """The ops with their own emitters whose elements each go to the same place of the outputs, and no other."""
        position = any_position(self.shape.dims)
        found: dict[ir.Value, bool] = {}
        for value, place in self.trace(self.all_roots(position)):
            if (
                value not in self.sources
                and (op := producer(value)) is not None
                and (is_hero(op) or isinstance(op, mhlo.ReduceOp))
            ):
                fits = op.shape.size == self.shape.size and place == reshaped(position, self.shape.dims, op.shape.dims)
                found[op.results[0]] = found.get(op.results[0], True) and fits
        ops = [value.owner for value in found]
        inputs = [read for op in ops if is_hero(op) for read in operand_reads(op, any_position(op.shape.dims))]
        earlier = {value for value, _ in self.trace(inputs)} if len(ops) > 1 else set()
        return [op for op in ops if found[op.results[0]] and earlier.isdisjoint(op.results)]

    def unroll_limit(self, most: int) -> int:
        return max(1, min(most, UNROLL_OPS // len(self.ops)))

    def trace(self, reads: Iterable[Read], through: Callable[[ir.OpView], bool] = lambda op: True) -> Iterator[Read]:
        """The reads, and those that they lead to through the ops allowed, each once."""
        pending = list(dict.fromkeys(reads))[::-1]
        seen = set(pending)
        while pending:
            value, position = read = pending.pop()
            yield read
            op = None if value in self.sources else producer(value)
            reads_of = unrolled_reads if self.unrolls_fully else operand_reads
            for each in reads_of(op, position)[::-1] if op is not None and through(op) else ():
                if each not in seen:
                    seen.add(each)
                    pending.append(each)

    def accesses(self, reads: Iterable[Read]) -> list[Access]:
        """All the loads behind some reads: from the largest arrays first, and then those that move the most."""
        found = [
            Access(self.sources[value], self.sources[value].address(position))
            for value, position in self.trace(reads)
            if value in self.sources
        ]
        return sorted(found, key=lambda access: (-access.storage.shape.nbytes, -len(access.address.variables())))

    def reads_elsewhere(self, storage: Storage) -> bool:
        """Whether a buffer is read anywhere but at the address that the same thread is about to write."""
        address = variable(0, self.shape.size - 1)
        roots = self.roots(self.position(address))
        written = {to.address(place) for (_, to), (_, place) in zip(self.outputs, roots, strict=True) if to == storage}
        read = {access.address for access in self.accesses(roots) if access.storage == storage}
        return not read | written <= {address}


def strides_along(address: Index, position: Position) -> Dims:
    """How far an address moves with the first step along each of the variables in a position.

    A gather's start is taken to move by one when the place that it is read from moves.
    """

    def moves(index: Index, stepped: Index) -> int:
        def value(atom: Atom) -> Index:
            read_from = atom.value if isinstance(atom, Unknown) and isinstance(atom.value, tuple) else ()
            return as_index(atom.lo + (atom in stepped.terms or any(moves(each, stepped) for each in read_from)))

        return abs(index.substituted(value).constant - index.substituted(lambda atom: as_index(atom.lo)).constant)

    return tuple(moves(address, index) for index in position)


def memory_order(strides: Dims, dims: Dims) -> Dims:
    """The dimensions that are longer than 1, from minor to major. Those that are broadcast come last."""
    longer = [dimension for dimension in reversed(range(len(dims))) if dims[dimension] > 1]
    return tuple(sorted(longer, key=lambda dimension: strides[dimension] or float("inf")))

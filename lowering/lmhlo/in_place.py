"""Which values of a block share a buffer, so that updates and loops work in place."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.traversal import blocks_of, producer, terminator, used_values


def reusable_operands(op: ir.OpView) -> dict[int, ir.Value]:
    """By the number of each result: the value whose buffer it could take over, if nothing needed that afterwards."""
    if isinstance(op, mhlo.BranchingOp):
        return _updated_in_branches(op)
    candidates: list[ir.Value | None] = []
    if isinstance(op, mhlo.UpdatingOp):
        candidates += op.targets
    elif isinstance(op, mhlo.WhileOp):
        candidates += op.operands
    elif isinstance(op, mhlo.FusionOp):
        operands = dict(zip(op.body.arguments, op.operands, strict=True))
        for result in terminator(op.body).operands:
            root = producer(result)
            target = root.targets[result.result_number] if isinstance(root, mhlo.UpdatingOp | mhlo.WhileOp) else None
            candidates.append(operands.get(target) if target and len(list(target.uses)) == 1 else None)
    uses = Counter(used_values(op)) if candidates else {}
    return {number: value for number, value in enumerate(candidates) if value is not None and uses[value] == 1}


def _updated_in_branches(op: mhlo.BranchingOp) -> dict[int, ir.Value]:
    """A value from outside that some branch returns, updated or as it is."""
    outside, reusable = set(used_values(op)), cache(reusable_operands)  # Or nested branches take exponential time.
    found: dict[int, ir.Value] = {}
    for block in blocks_of(op):
        for number, value in enumerate(terminator(block).operands):
            while value is not None and value not in outside:
                value = reusable(value.owner).get(value.result_number)
            if value is not None and value not in found.values():
                found.setdefault(number, value)
    return found


@dataclass(eq=False)
class Chain:
    """Values that follow each other in one buffer, from the op at place `start` to their last use at `end`."""

    start: int
    end: int
    buffer: ir.Value | None = None


def find_chains(block: ir.Block, owned: dict[ir.Value, ir.Value]) -> dict[ir.Value, Chain]:
    """The chain of each value that the block defines, and of those it is given in buffers that it may overwrite."""
    ops = list(block.operations)
    last_use = {value: place for place, op in enumerate(ops) for value in used_values(op)}
    chains = {value: Chain(-1, last_use.get(value, -1), buffer) for value, buffer in owned.items()}
    for place, op in enumerate(ops):
        reusable = reusable_operands(op)
        for number, result in enumerate(op.results):
            source = reusable.get(number)
            chain = chains[source] if source in chains and last_use[source] == place else Chain(place, place)
            chain.end = last_use.get(result, place)
            chains[result] = chain
    return chains

"""Loops and branches inside a combiner, where they work on scalars and run in the thread."""

from typing import TYPE_CHECKING

from mlir import ir

from hlokit.dialects import mhlo
from hlokit.dialects.traversal import blocks_of, terminator
from hlokit.lowering.emitters.kernel import Locals
from hlokit.lowering.emitters.registers import Reg, constant

if TYPE_CHECKING:
    from hlokit.lowering.emitters.elemental import Elemental


def emit_control_flow(elemental: "Elemental", op: mhlo.ControlFlowOp) -> list[Reg]:
    op.require(not any(result.type.rank for result in op.results), "can give only scalars inside a combiner")
    kernel, blocks = elemental.kernel, blocks_of(op)

    def run(block: ir.Block, arguments: list[Reg]) -> list[Reg]:
        for argument, value in zip(block.arguments, arguments, strict=True):
            elemental.provide(argument, (), value)
        return [elemental.at(value, ()) for value in terminator(block).operands]

    if isinstance(op, mhlo.WhileOp):
        state = Locals(kernel, [elemental.at(operand, ()) for operand in op.operands])
        with kernel.repeat() as again:
            again.set(*run(blocks[0], state.get()))
            with kernel.when(again.get()):
                state.set(run(blocks[1], state.get()))
        return state.get()

    selector = elemental.at(op.operands[0], ())
    results = Locals(kernel, [constant(0, elemental.held_as(result)) for result in op.results])
    for number, block in enumerate(blocks):
        if isinstance(op, mhlo.IfOp):
            is_taken = selector.equals(number == 0)
        else:
            is_taken = selector.equals(number) if number + 1 < len(blocks) else (selector < 0) | (selector >= number)
        with kernel.when(is_taken):
            results.set(run(block, []))
    return results.get()

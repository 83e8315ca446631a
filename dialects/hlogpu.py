"""The hlogpu dialect: what kernels need and upstream's dialects lack.

Each op has a lowering in both of `lowering/backends/nvvm.py` and `lowering/backends/emulator.py`.
"""

from hlokit.dialects.declaration import Op, Operand
from hlokit.dialects.traversal import types_of


class ApproximateOp(Op):
    """Arithmetic on f32 scalars that a GPU does faster than it does the exact kind."""

    def check(self) -> None:
        types = [*types_of(self.operands), *self.results.types]
        self.require(len(self.results) == 1 and all(str(type_) == "f32" for type_ in types), "works on f32 scalars")


class DivideOp(ApproximateOp, name="hlogpu.divide"):
    """Within 2 ULP over the whole range, denormals included."""

    lhs = Operand()
    rhs = Operand()


class TanhOp(ApproximateOp, name="hlogpu.tanh"):
    """Good to 11 bits, so only for results that are then rounded to bf16."""

    operand = Operand()

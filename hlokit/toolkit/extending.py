"""Adding to the compiler from outside. An op needs nothing from here: declaring its class registers it."""

from collections.abc import Callable
from typing import Any, TypeVar

from hlokit.dialects import mhlo
from hlokit.dialects.extensions import noted
from hlokit.errors import ArgumentError, CompileError
from hlokit.lowering.blame import blamed_on
from hlokit.lowering.emitters.fusion_view import EMITTERS
from hlokit.lowering.emitters.registers import Reg
from hlokit.lowering.emitters.scalar_ops import LOWERINGS

F = TypeVar("F", bound=Callable[..., Any])


def _registering(table: dict[Any, Any], key: object, what: str, gives: type = object) -> Callable[[F], F]:
    def register(function: F) -> F:
        @blamed_on(what)
        def checked(*arguments: Any) -> Any:
            if not isinstance(result := function(*arguments), gives):
                raise CompileError(f"it must give a {gives.__name__}, but gave {result!r}")
            return result

        table[key] = checked
        return noted(function)

    return register


def lowering(op: Any) -> Callable[[F], F]:
    """Say what an elementwise op does: a function from a `Reg` for each operand to a `Reg`. It then fuses anywhere."""
    op_class = getattr(op, "op", op)
    if not (isinstance(op_class, type) and issubclass(op_class, mhlo.ElementwiseOp)):
        raise ArgumentError(f"only an elementwise op has a scalar lowering, but got {op!r}")
    return _registering(LOWERINGS, op_class.mnemonic, f"the lowering of '{op_class.mnemonic}'", Reg)


def emitter(op: Any) -> Callable[[F], F]:
    """Give an op its own kernels: a function of an `Instruction`, a `FusionView` and the op.

    It reads the operands with `Elemental.at`, and hands each element of the results to `Elemental.finish`, so that
    producers and consumers fuse.
    """
    op_class = getattr(op, "op", op)
    if not (isinstance(op_class, type) and issubclass(op_class, mhlo.ArrayOp)) or issubclass(op_class, mhlo.UpdatingOp):
        raise ArgumentError(f"an emitter needs an op on arrays that does not update one in place, but got {op!r}")
    return _registering(EMITTERS, op_class, f"the emitter of '{op_class.mnemonic}'")


def custom_call(target: str) -> Callable[[F], F]:
    """Say what a `stablehlo.custom_call` becomes, such as one from `jax.ffi.ffi_call`.

    The function is given the call, whose `get(name)` reads an attribute, and a `Tensor` for each operand. It gives a
    `Tensor`, or a list of them.
    """
    from hlokit.dialects.importer.custom_calls import CUSTOM_CALLS  # Loads jaxlib.

    return _registering(CUSTOM_CALLS, f"@{target}", f"the expansion of @{target}")

"""Passes, their registry, and running them in order."""

import dataclasses
import inspect
import logging
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Self, get_type_hints

from mlir import ir
from mlir.passmanager import PassManager

from hlokit.dialects.diagnostics import describe, from_mlir_error, located_at
from hlokit.dialects.mhlo import holds_instructions
from hlokit.dialects.mhlo.tensor import Tensor, values_of
from hlokit.dialects.traversal import is_used, replace_op, walk
from hlokit.dialects.verifier import verify
from hlokit.errors import CompileError
from hlokit.lowering.blame import blamed_on
from hlokit.lowering.pass_options import describe_option, parse_option

# A rewriter that has been offered this many ops, and all the first ones this many times, is taken to be endless.
MIN_OFFERS, MAX_ROUNDS = 200_000, 100
PASSES: dict[str, type["Pass"]] = {}


@dataclass(frozen=True)
class Pass:
    """A step that changes a module in place.

    A pass is a frozen dataclass whose fields are its options. `class A(Pass, name="a")` registers it as `-a`.
    """

    name: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            cls.name = name
            PASSES[name] = cls
        elif not hasattr(cls, "name") and cls.is_users():
            cls.name = cls.__name__

    def run(self, module: ir.Module) -> None:
        raise NotImplementedError

    @classmethod
    def option_types(cls) -> dict[str, Any]:
        hints = get_type_hints(cls)
        return {field.name.replace("_", "-"): hints[field.name] for field in dataclasses.fields(cls)}

    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").partition("\n")[0]

    @classmethod
    def describe_options(cls) -> list[str]:
        pairs = zip(cls.option_types().items(), dataclasses.fields(cls), strict=True)
        return [describe_option(key, type_, field) for (key, type_), field in pairs]

    @classmethod
    def from_options(cls, options: Mapping[str, str]) -> Self:
        """The pass with options as a command line gives them."""
        types, values = cls.option_types(), {}
        for key, text in options.items():
            if key not in types:
                raise CompileError(f"pass '{cls.name}' has no option '{key}'; it has: {', '.join(types) or 'none'}")
            try:
                values[key.replace("-", "_")] = parse_option(types[key], text)
            except (KeyError, TypeError, ValueError):
                raise CompileError(f"'{text}' is not a valid value for option '{key}' of pass '{cls.name}'") from None
        try:
            inspect.signature(cls).bind(**values)
        except TypeError:
            raise CompileError(f"pass '{cls.name}' lacks an option: {', '.join(cls.describe_options())}") from None
        with _blaming(cls):
            return cls(**values)

    @classmethod
    def is_users(cls) -> bool:
        return not cls.__module__.startswith("hlokit.")


def _blaming(each: Pass | type[Pass]) -> AbstractContextManager[None]:
    return blamed_on(f"pass '{each.name}'") if each.is_users() else nullcontext()


@dataclass(frozen=True)
class Rewriter(Pass):
    """A pass that offers each op to `rewrite`, until nothing more changes."""

    enters_kernels: ClassVar[bool] = True  # If not, ops inside fusions and combiners are left alone.
    repeats: ClassVar[bool] = True  # If not, the ops that it builds are not offered to it.

    def rewrite(self, op: ir.OpView) -> ir.Value | Tensor | Sequence[ir.Value | Tensor] | None:
        """Build and give what replaces the op's results, or give None and build nothing."""
        raise NotImplementedError

    def run(self, module: ir.Module) -> None:
        self.run_inside(module.operation)

    def run_inside(self, root: ir.OpView) -> None:
        changed, allowance = True, None
        while changed:
            changed, offered = False, 0
            for op in walk(root):
                offered += 1
                if not any(map(is_used, op.results)):
                    continue
                if not self.enters_kernels and not holds_instructions(op.operation.parent.opview):
                    continue
                with ir.InsertionPoint(op), located_at(op.location):
                    replacement = self.rewrite(op)
                if replacement is not None:
                    replace_op(op, values_of(replacement))
                    changed = self.repeats
            allowance = MIN_OFFERS + MAX_ROUNDS * offered if allowance is None else allowance - offered
            if changed and allowance < 0:
                raise CompileError("it never stops rewriting: does it match what it builds?", describe(root.location))


def pattern(*op_classes: Any, name: str | None = None) -> Callable[[Callable[[Any], Any]], Rewriter]:
    """Make a pass of a function that is offered each op of the given classes, as `Rewriter.rewrite` is.

    Its name is the function's, with dashes. A builder such as `mhlo.add` stands for its class.
    """
    wanted = tuple(getattr(each, "op", each) for each in op_classes) or (ir.OpView,)

    def decorate(function: Callable[[Any], Any]) -> Rewriter:
        def rewrite(self: Rewriter, op: ir.OpView) -> Any:
            return function(op) if isinstance(op, wanted) else None

        fields = {"rewrite": rewrite, "__doc__": function.__doc__ or "A pattern.", "__module__": function.__module__}
        flag = name or function.__name__.replace("_", "-")
        return types.new_class(function.__name__, (Rewriter,), {"name": flag}, lambda body: body.update(fields))()

    return decorate


@dataclass(frozen=True)
class Upstream(Pass):
    """Passes of MLIR's own, in its pipeline syntax."""

    pipeline: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.pipeline

    def run(self, module: ir.Module) -> None:
        run_upstream(module, self.pipeline)


def run_upstream(module: ir.Module, pipeline: str) -> None:
    try:
        manager = PassManager.parse(f"builtin.module({pipeline})", module.context)
    except ValueError as error:
        raise CompileError(f"'{pipeline}' is no pipeline of upstream passes: {str(error).strip()}") from None
    manager.enable_verifier(False)
    try:
        manager.run(module.operation)
    except ir.MLIRError as error:
        raise from_mlir_error(error) from None


# Entered before a pass runs on a module, and left once the pass is done and checked.
Observer = Callable[[Pass, ir.Module], AbstractContextManager[object]]


def run_passes(
    module: ir.Module, passes: Iterable[Pass], verify_each: bool = False, observers: Iterable[Observer] = ()
) -> None:
    """Run passes on a module that is valid. What a user's pass leaves is always verified."""
    for each in passes:
        logging.getLogger(__name__).debug("%s", each.name)
        with ExitStack() as stack:
            for observer in observers:
                stack.enter_context(observer(each, module))
            with module.context, module.operation.location, _blaming(each):
                each.run(module)
            if verify_each or each.is_users():
                try:
                    verify(module)
                except CompileError as error:
                    raise CompileError(f"after pass '{each.name}': {error.message}", error.location) from None

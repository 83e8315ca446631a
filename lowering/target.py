"""The device and the options that a module is compiled for. They are kept on it, so each stage prints with them."""

import dataclasses
from dataclasses import dataclass
from typing import Any, TypeVar

from mlir import ir

from hlokit.dialects.declaration import Flag, Int
from hlokit.dialects.diagnostics import describe, located_at
from hlokit.errors import CompileError
from hlokit.lowering.pass_manager import Pass
from hlokit.runtime.description import DeviceDescription

T = TypeVar("T")
_TARGET, _OPTIONS = "hlokit.target", "hlokit.options"
_ENCODERS = {str: ir.StringAttr.get, int: Int().encode, bool: Flag().encode}


@dataclass(frozen=True)
class SetTarget(Pass, DeviceDescription, name="set-target"):
    """Record the device to compile for. Without this pass it is an H100."""

    def run(self, module: ir.Module) -> None:
        _record(module, _TARGET, self)


@dataclass(frozen=True)
class SetOptions(Pass, name="set-options"):
    """Turn on options of `hlokit.compile` that change what is computed."""

    deterministic: bool = False
    allow_tf32: bool = False

    def run(self, module: ir.Module) -> None:
        old = options_of(module)
        if self.deterministic and not old.deterministic and is_at_gpu_stage(module):
            message = "it is too late for 'deterministic': this program's kernels were emitted without it"
            raise CompileError(message, describe(module.operation.location))
        if self != SetOptions():
            _record(
                module, _OPTIONS, SetOptions(self.deterministic or old.deterministic, self.allow_tf32 or old.allow_tf32)
            )


def is_at_gpu_stage(module: ir.Module) -> bool:
    return "gpu.container_module" in module.operation.attributes


def target_of(module: ir.Module) -> DeviceDescription:
    return _recorded(module, _TARGET, DeviceDescription, "a device description")


def options_of(module: ir.Module) -> SetOptions:
    return _recorded(module, _OPTIONS, SetOptions, "a set of options")


def _record(module: ir.Module, name: str, fields: Any) -> None:
    encoded = {key: _ENCODERS[type(value)](value) for key, value in dataclasses.asdict(fields).items()}
    module.operation.attributes[name] = ir.DictAttr.get(encoded)


def _recorded(module: ir.Module, name: str, record: type[T], what: str) -> T:
    recorded, defaults = module.operation.attributes.get(name), vars(record())
    if recorded is None:
        return record()
    is_dictionary = isinstance(recorded, ir.DictAttr)
    fields = {each.name: getattr(each.attr, "value", ...) for each in recorded} if is_dictionary else {}
    with located_at(module.operation.location):
        if not is_dictionary or any(type(value) is not type(defaults.get(key)) for key, value in fields.items()):
            raise CompileError(f"'{name}' is not {what}")
        return record(**fields)

"""The device that a module is compiled for, kept on the module so that each stage prints and parses with it."""

import dataclasses
from dataclasses import dataclass

from mlir import ir

from hlokit.dialects.declaration import Int
from hlokit.errors import CompileError
from hlokit.lowering.pass_manager import Pass
from hlokit.runtime.description import H100, DeviceDescription

_ATTRIBUTE = "hlokit.target"


@dataclass(frozen=True)
class SetTarget(Pass, DeviceDescription, name="set-target"):
    """Record the device to compile for. Without this pass it is an H100."""

    def run(self, module: ir.Module) -> None:
        fields = {
            name: ir.StringAttr.get(value) if isinstance(value, str) else Int().encode(value)
            for name, value in dataclasses.asdict(self).items()
        }
        module.operation.attributes[_ATTRIBUTE] = ir.DictAttr.get(fields)


def target_of(module: ir.Module) -> DeviceDescription:
    recorded = module.operation.attributes.get(_ATTRIBUTE)
    try:
        return H100 if recorded is None else DeviceDescription(**{each.name: each.attr.value for each in recorded})
    except (AttributeError, TypeError):
        raise CompileError(f"'{_ATTRIBUTE}' is not a device description") from None

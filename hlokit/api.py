"""Compiling and running."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from hlokit.errors import ArgumentError
from hlokit.runtime.array import DeviceArray, as_array, place
from hlokit.runtime.description import DeviceDescription
from hlokit.runtime.device import get_device, started_devices
from hlokit.runtime.executable import Executable
from hlokit.runtime.program import ArraySpec

if TYPE_CHECKING:
    from hlokit.dialects.reader import Source


def compile(
    source: "Source",
    device: str | None = None,
    *,
    donate_argnums: int | Iterable[int] | None = None,
    target: DeviceDescription | None = None,
) -> Executable:
    """Compile the function @main of a program.

    Args:
        source: StableHLO, CHLO, MHLO or any of hlokit's stages: as text, bytes, a Path or an `ir.Module`.
        device: "cuda" or "emulator". The default is HLOKIT_DEVICE, else a GPU if there is one, else the emulator.
        donate_argnums: arguments that a call may use up and overwrite, besides those that JAX has marked so.
        target: what to tune the kernels for, if not the device's own description.
    """
    # Imported here, so that running needs no MLIR.
    from hlokit.dialects.reader import read_module
    from hlokit.lowering.lmhlo.signature import donate
    from hlokit.lowering.pipeline import compile_program
    from hlokit.lowering.thunk_builder import entry_function

    if not isinstance(target, DeviceDescription | None):
        raise ArgumentError(f"target must be a DeviceDescription, such as DeviceDescription.for_arch({target!r})")
    chosen, module = get_device(device), read_module(source)
    with module.context:
        donate(entry_function(module), [donate_argnums] if isinstance(donate_argnums, int) else donate_argnums or ())
    return Executable(compile_program(module, chosen.name, target or chosen.description), chosen)


def to_device(array: object, device: str | None = None) -> DeviceArray:
    """Put an array on a device once, rather than at each call. A contiguous one that is there already is not copied."""
    chosen = get_device(device)
    chosen.activate()
    found = as_array(array, chosen)
    return place(found, chosen, ArraySpec.row_major(found.shape, found.dtype))


def synchronize() -> None:
    """Wait until all the work asked for so far is done."""
    for device in started_devices():
        device.activate()
        device.synchronize()

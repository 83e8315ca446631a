"""Compiling and running."""

import operator
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from hlokit.cache import cached
from hlokit.errors import ArgumentError
from hlokit.runtime.array import DeviceArray, as_array, place
from hlokit.runtime.description import DeviceDescription
from hlokit.runtime.device import Device, get_device, started_devices
from hlokit.runtime.executable import Executable, device_for
from hlokit.runtime.polymorphic import ArrayPattern, PolymorphicExecutable, Shapes
from hlokit.runtime.program import ArraySpec, DynamicSignature, Program
from hlokit.runtime.saved import FilePath, read_program
from hlokit.source import LoadedSource, Source, load_source

if TYPE_CHECKING:
    from hlokit.lowering.pipeline import Pipeline


def compile(
    source: Source,
    device: str | None = None,
    *,
    donate_argnums: int | Iterable[int] | None = None,
    deterministic: bool = False,
    allow_tf32: bool = False,
    target: DeviceDescription | str | None = None,
    pipeline: "Pipeline | None" = None,
) -> Executable | PolymorphicExecutable:
    """Compile the function @main of a program. If it has dynamic dimensions, that waits for a call to give them.

    What is compiled is kept on disk: in HLOKIT_CACHE_DIR, or the user's cache folder. HLOKIT_CACHE_DIR=off stops that.

    Args:
        source: StableHLO, CHLO, MHLO or any of hlokit's stages: as text, bytes, a Path or an `ir.Module`.
            Or what `jax.export` makes: the `Exported`, or its serialised form as bytes or a Path.
        device: "cuda" or "emulator". The default is HLOKIT_DEVICE, else a GPU if there is one, else the emulator.
        donate_argnums: arguments that a call may use up and overwrite, besides those that JAX has marked so.
        deterministic: whether scatters must give the same bits in each run, as all other ops do.
        allow_tf32: whether large f32 matrix products may round their operands to TF32.
        target: the GPU to compile for, if not the device's own: a description, or an architecture such as "sm_90",
            which makes "cuda" the default device. With "cuda" and a target, no GPU is needed before the first call.
        pipeline: the passes to run, if not the default ones. See `hlokit.toolkit`.
    """
    chosen, target = _choose(device, target)
    name = chosen.name if chosen else "cuda"
    options = _Options(name, target, _places(donate_argnums), bool(deterministic), bool(allow_tf32), pipeline)
    loaded = load_source(source)
    found = cached(_compile, loaded, options, None)
    if isinstance(found, Program):
        return Executable(found, chosen)

    def compile_for(shapes: Shapes) -> Executable:
        return Executable(cast(Program, cached(_compile, loaded, options, shapes)), chosen)

    patterns = [ArrayPattern(*each) for each in found.parameters]
    return PolymorphicExecutable(patterns, found.location, compile_for, name)


def _places(given: int | Iterable[int] | None) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, given if isinstance(given, Iterable) else [] if given is None else [given]))
    except TypeError:
        raise ArgumentError(f"donate_argnums takes integers, but got {given!r}") from None


def _choose(device: str | None, target: DeviceDescription | str | None) -> tuple[Device | None, DeviceDescription]:
    """The device is None for a GPU that need not be here."""
    device = device or os.environ.get("HLOKIT_DEVICE") or ("cuda" if isinstance(target, str) else None)
    target = None if target is None else DeviceDescription.of(target)
    if target and device == "cuda":
        return None, target
    chosen = get_device(device)
    return chosen, target or chosen.description


def load(file: FilePath | bytes) -> Executable:
    """Load what `Executable.save` wrote, given its path or its bytes. It holds code, so it must be a file you trust."""
    program = read_program(file)
    return Executable(program, device_for(program))


@dataclass(frozen=True)
class _Options:
    """All that a compilation depends on, besides the program and its shapes. Each field is in the cache's key."""

    device: str
    target: DeviceDescription
    donated: tuple[int, ...]
    deterministic: bool = False
    allow_tf32: bool = False
    pipeline: "Pipeline | None" = None


def _compile(source: LoadedSource, options: _Options, shapes: Shapes | None) -> Program | DynamicSignature:
    # Imported here, so that neither running nor a hit in the cache needs MLIR.
    from hlokit.dialects.diagnostics import DynamicShapesError
    from hlokit.dialects.reader import read_module
    from hlokit.dialects.shapes import is_tuple
    from hlokit.lowering.lmhlo.signature import donate
    from hlokit.lowering.mhlo.flatten_tuples import FlattenTuples
    from hlokit.lowering.mhlo.inline import Inline
    from hlokit.lowering.pass_manager import run_passes
    from hlokit.lowering.pipeline import DEFAULT, Pipeline, compile_program
    from hlokit.lowering.target import SetOptions
    from hlokit.lowering.thunk_builder import entry_function

    if not isinstance(options.pipeline, Pipeline | None):
        raise ArgumentError(f"pipeline must be a hlokit.toolkit.Pipeline, but got {options.pipeline!r}")
    try:
        module = read_module(source, shapes=shapes)
    except DynamicShapesError as error:
        if shapes is not None:
            raise
        return DynamicSignature(tuple(error.parameters), error.location)
    if options.donated and any(map(is_tuple, entry_function(module).arguments)):  # They are counted as a call has them.
        run_passes(module, [Inline(), FlattenTuples()])
    with module.context:
        donate(entry_function(module), options.donated)
        SetOptions(options.deterministic, options.allow_tf32).run(module)
    return compile_program(module, options.device, options.target, False, options.pipeline or DEFAULT)


def to_device(array: object, device: str | None = None) -> DeviceArray:
    """Put an array on a device once, rather than at each call. A contiguous one that is there already is not copied."""
    chosen = get_device(device)
    found = as_array(array)
    return place(found, chosen, ArraySpec.row_major(found.shape, found.dtype))


def synchronize() -> None:
    """Wait until all the work asked for so far is done."""
    for device in started_devices():
        device.synchronize()

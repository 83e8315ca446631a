"""A program at any stage, and its kernels. None of this needs a GPU."""

import dataclasses
from dataclasses import dataclass

from mlir import ir

from hlokit.dialects.reader import read_module
from hlokit.dialects.traversal import top_level
from hlokit.lowering import pass_manager
from hlokit.lowering.backends.background import module_of
from hlokit.lowering.backends.cubin import link
from hlokit.lowering.pass_manager import Pass
from hlokit.lowering.pipeline import DEFAULT, Pipeline, lower_to_gpu_stage, lower_to_ptx
from hlokit.lowering.target import SetTarget, is_at_gpu_stage
from hlokit.lowering.thunk_builder import build_program
from hlokit.runtime.description import H100, DeviceDescription
from hlokit.runtime.thunks import KernelThunk, walk_thunks
from hlokit.source import Source

# Each stage, by the pass that starts the next.
STAGES = {
    "input": "hlo-inline",
    "mhlo": "hlo-legalize-to-lhlo",
    "lmhlo": "lhlo-wrap-in-fusion",
    "fused-lmhlo": "lhlo-legalize-to-gpu",
    "gpu": "gpu-to-nvvm",
    "nvvm": "nvvm-to-ptx",
}


def run_passes(source: Source, *passes: Pass) -> ir.Module:
    """A copy of a program after some passes, each of which is verified."""
    module = read_module(source)
    pass_manager.run_passes(module, passes, verify_each=True)
    return module


def lower(
    source: Source, to: str = "gpu", *, target: DeviceDescription | str = H100, pipeline: Pipeline = DEFAULT
) -> ir.Module:
    """A copy of a program at one of the `STAGES`, or after the last run of a named pass. `hlokit.compile` takes it."""
    module = read_module(source)
    end = 0 if to == "input" else pipeline.places(STAGES[to])[0] if to in STAGES else pipeline.places(to)[-1] + 1
    start = len(pipeline.to_gpu_stage) - len(pipeline.on_kernels) if is_at_gpu_stage(module) else 0
    pass_manager.run_passes(module, [SetTarget(**dataclasses.asdict(DeviceDescription.of(target)))] * (end > 0))
    pass_manager.run_passes(module, pipeline.passes[start:end], observers=pipeline.observers)
    return module


@dataclass(frozen=True)
class CompiledKernel:
    """A kernel by itself, with the sizes of its first launch. `stack_bytes` are mostly spilled registers."""

    name: str
    location: str | None
    blocks: int
    threads: int
    shared_bytes: int
    registers: int
    stack_bytes: int
    ptx: str = dataclasses.field(repr=False)
    cubin: bytes = dataclasses.field(repr=False)


def kernels(
    source: Source, *, target: DeviceDescription | str = H100, pipeline: Pipeline = DEFAULT
) -> list[CompiledKernel]:
    """Each distinct kernel of a program, in the order of their launches."""
    module, description = read_module(source), DeviceDescription.of(target)
    lower_to_gpu_stage(module, description, pipeline=pipeline)
    functions = {
        op.attributes["sym_name"].value: op
        for each in top_level(module, "gpu.module")
        for op in each.regions[0].blocks[0]
    }
    found: dict[str, CompiledKernel] = {}
    thunks = walk_thunks(build_program(module, b"").thunks)
    for thunk in (each for each in thunks if isinstance(each, KernelThunk) and each.name not in found):
        ptx = lower_to_ptx(module_of(module, [functions[thunk.name].operation]), pipeline)
        cubin = link(ptx, description.arch)
        used, launch = cubin.resources[thunk.name], (thunk.blocks, thunk.threads, thunk.shared_bytes)
        text = b"".join(ptx).decode().rstrip("\0")
        found[thunk.name] = CompiledKernel(
            thunk.name, thunk.location, *launch, used.registers, used.stack_bytes, text, cubin.data
        )
    return list(found.values())

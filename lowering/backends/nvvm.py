from dataclasses import dataclass

from cuda.pathfinder import find_bitcode_lib
from mlir import ir
from mlir.dialects import gpu

from hlokit.dialects import hlogpu
from hlokit.dialects.declaration import create_op
from hlokit.dialects.traversal import replace_op, top_level, walk
from hlokit.lowering.pass_manager import Pass, run_upstream
from hlokit.lowering.target import target_of
from hlokit.runtime.description import DeviceDescription

# The architectures that LLVM knows, each with the PTX version to use. LLVM exits if given one that is too old.
_PTX_VERSIONS = {80: 83, 86: 83, 87: 83, 89: 83, 90: 83, 100: 86, 103: 88, 110: 90, 120: 87, 121: 88}

_ASSEMBLY = {hlogpu.DivideOp: "div.full.f32 $0, $1, $2;", hlogpu.TanhOp: "tanh.approx.f32 $0, $1;"}


@dataclass(frozen=True)
class GpuToNvvm(Pass, name="gpu-to-nvvm"):
    """Lower the kernels to the llvm and nvvm dialects. But for our own few ops, upstream passes do it.

    Guarantees: the `gpu.module`s hold only llvm and nvvm ops. The host's code is unchanged.
    """

    def run(self, module: ir.Module) -> None:
        for kernels in top_level(module, "gpu.module"):
            for op in walk(kernels):
                if assembly := _ASSEMBLY.get(type(op)):
                    constraints = ",".join(["=f", *["f"] * len(op.operands)])
                    attributes = {
                        "asm_string": ir.StringAttr.get(assembly),
                        "constraints": ir.StringAttr.get(constraints),
                    }
                    with ir.InsertionPoint(op), op.location:
                        replace_op(op, create_op("llvm.inline_asm", op.operands, [op.result.type], attributes).results)
        to_nvvm = "convert-scf-to-cf,convert-gpu-to-nvvm{use-bare-ptr-memref-call-conv}"
        run_upstream(module, f"gpu.module({to_nvvm},convert-math-to-llvm,reconcile-unrealized-casts)")


@dataclass(frozen=True)
class NvvmToPtx(Pass, name="nvvm-to-ptx"):
    """Optimise the kernels with LLVM, and replace each `gpu.module` by a `gpu.binary` that holds its PTX."""

    def run(self, module: ir.Module) -> None:
        modules = top_level(module, "gpu.module")
        if not modules:
            return
        functions = (
            op.attributes["sym_name"].value for kernels in modules for op in kernels.regions[0].blocks[0].operations
        )
        # Reading libdevice takes longer than compiling a small kernel does.
        library = f' l="{find_bitcode_lib("device")}"' if any(name.startswith("__nv_") for name in functions) else ""
        chip, version = _chip(target_of(module))
        target = f"nvvm-attach-target{{chip=sm_{chip} features=+ptx{version} O=3{library}}}"
        run_upstream(module, f"{target},gpu-module-to-binary{{format=isa}}")


def _chip(target: DeviceDescription) -> tuple[int, int]:
    """The newest architecture that LLVM knows and the target can run. nvJitLink takes its PTX the rest of the way."""
    return max(each for each in _PTX_VERSIONS.items() if each[0] <= target.capability)


def ptx_of(module: ir.Module) -> list[bytes]:
    return [gpu.ObjectAttr(op.attributes["objects"][0]).object for op in top_level(module, "gpu.binary")]

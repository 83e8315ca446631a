"""The default pipeline. Each pass leaves a later stage as it is, so compilation can start from any."""

import dataclasses
import logging
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from mlir import ir

from hlokit.dialects.memo import forgetting
from hlokit.dialects.traversal import top_level
from hlokit.errors import ArgumentError, CompileError
from hlokit.lowering.backends.control_kernels import control_ptx
from hlokit.lowering.backends.nvvm import GpuToNvvm, NvvmToPtx, ptx_of
from hlokit.lowering.lmhlo.buffer_assignment import BufferAssignment
from hlokit.lowering.lmhlo.legalize_to_gpu import LegalizeToGpu
from hlokit.lowering.lmhlo.legalize_to_lhlo import LegalizeToLhlo
from hlokit.lowering.lmhlo.wrap_in_fusion import WrapInFusion
from hlokit.lowering.mhlo import window_expanders, window_simplifiers  # noqa: F401 (registers their passes)
from hlokit.lowering.mhlo.barriers import RemoveBarriers
from hlokit.lowering.mhlo.bit_expanders import BitcastExpander, ReducePrecisionExpander
from hlokit.lowering.mhlo.cse import CommonSubexpressionElimination
from hlokit.lowering.mhlo.dce import DeadCodeElimination
from hlokit.lowering.mhlo.expand_complex import ExpandComplex
from hlokit.lowering.mhlo.expand_narrow_types import ExpandNarrowTypes
from hlokit.lowering.mhlo.fft_expander import FftExpander
from hlokit.lowering.mhlo.fixed_point_scatter import FixedPointScatter
from hlokit.lowering.mhlo.flatten_tuples import FlattenTuples
from hlokit.lowering.mhlo.fusion import Fusion
from hlokit.lowering.mhlo.inline import Inline
from hlokit.lowering.mhlo.loop_passes import CountLoops, FuseLoops, HoistInvariants, TransposeLoopOutputs
from hlokit.lowering.mhlo.loop_unrolling import PairIterations, UnrollLoops
from hlokit.lowering.mhlo.merge_scatters import MergeScatters
from hlokit.lowering.mhlo.one_pass import OnePassExponentials, OnePassVariance
from hlokit.lowering.mhlo.product_expanders import ConvolutionExpander, DotExpander
from hlokit.lowering.mhlo.rng_expander import RngExpander
from hlokit.lowering.mhlo.simplify import Simplify
from hlokit.lowering.mhlo.simplify_control_flow import SimplifyControlFlow
from hlokit.lowering.mhlo.sliding_expanders import ReduceWindowExpander, SelectAndScatterExpander
from hlokit.lowering.mhlo.sort_passes import SortSimplifier, TopKExpander
from hlokit.lowering.mhlo.split_components import SplitComponents
from hlokit.lowering.mhlo.triangular_expanders import CholeskyExpander, TriangularSolveExpander
from hlokit.lowering.mhlo.updates_as_selects import ScatterToSelect, WindowToSelect
from hlokit.lowering.pass_manager import Observer, Pass, run_passes
from hlokit.lowering.target import SetTarget, is_at_gpu_stage
from hlokit.lowering.thunk_builder import build_program, entry_function
from hlokit.runtime.description import DeviceDescription
from hlokit.runtime.program import Program

Passes = tuple[Pass, ...]

CLEAN_UP: Passes = (
    Inline(),
    FlattenTuples(),
    Simplify(),
    SimplifyControlFlow(),
    Simplify(),
    CommonSubexpressionElimination(),
    DeadCodeElimination(),
)
# Each may build ops and types that only those after it remove.
EXPAND: Passes = (
    RngExpander(),
    CholeskyExpander(),
    TriangularSolveExpander(),
    ConvolutionExpander(),
    ReduceWindowExpander(),
    SelectAndScatterExpander(),
    TopKExpander(),
    FftExpander(),
    BitcastExpander(),
    ExpandComplex(),
    ExpandNarrowTypes(),
    ReducePrecisionExpander(),
    Simplify(),
    DotExpander(),
    SortSimplifier(),
)
OPTIMIZE: Passes = (
    ScatterToSelect(),
    WindowToSelect(),
    MergeScatters(),
    FixedPointScatter(),
    OnePassVariance(),
    OnePassExponentials(),
    SplitComponents(),
    TransposeLoopOutputs(),
    Simplify(),
    SimplifyControlFlow(),
    HoistInvariants(),
    UnrollLoops(),
    CommonSubexpressionElimination(),
    DeadCodeElimination(),
    CountLoops(),
    FuseLoops(),
    PairIterations(),
)
TO_GPU_STAGE: Passes = (
    *CLEAN_UP,
    *EXPAND,
    *OPTIMIZE,
    Fusion(),
    RemoveBarriers(),
    LegalizeToLhlo(),
    WrapInFusion(),
    LegalizeToGpu(),
    BufferAssignment(),
)
TO_PTX: Passes = (GpuToNvvm(), NvvmToPtx())


# By their flags in hlokit-opt.
PIPELINES = {
    "hlo-clean-up": CLEAN_UP,
    "hlo-expand": EXPAND,
    "hlo-optimize": OPTIMIZE,
    "hlo-to-gpu": TO_GPU_STAGE,
    "gpu-to-ptx": TO_PTX,
}


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """The passes of a compilation. `Pipeline()` is the default one, and each method gives a changed copy.

    A pass is known by its name. Where it runs several times, `before` means its first run and `after` its last.
    The emulator compiles the gpu stage itself, and so runs nothing of `to_ptx`.
    """

    to_gpu_stage: Passes = TO_GPU_STAGE
    to_ptx: Passes = TO_PTX
    observers: tuple[Observer, ...] = ()

    @property
    def passes(self) -> Passes:
        return self.to_gpu_stage + self.to_ptx

    def insert(self, *new: Pass, before: str | None = None, after: str | None = None) -> "Pipeline":
        if (before is None) == (after is None):
            raise ArgumentError("say where the passes go, with either 'before' or 'after'")
        if after is None:
            return self._changed(self.places(before)[:1], lambda old: (*new, old))
        return self._changed(self.places(after)[-1:], lambda old: (old, *new))

    def replace(self, name: str, *new: Pass) -> "Pipeline":
        """In each of its runs."""
        return self._changed(self.places(name), lambda _: new)

    def drop(self, name: str) -> "Pipeline":
        return self.replace(name)

    def observed_by(self, observer: Observer) -> "Pipeline":
        return dataclasses.replace(self, observers=(*self.observers, observer))

    def places(self, name: str | None) -> list[int]:
        names = [each.name for each in self.passes]
        if name not in names:
            raise ArgumentError(f"the pipeline has no pass '{name}'; it has: {', '.join(dict.fromkeys(names))}")
        return [place for place, each in enumerate(names) if each == name]

    def _changed(self, places: list[int], change: Callable[[Pass], Passes]) -> "Pipeline":
        groups = [change(each) if place in places else (each,) for place, each in enumerate(self.passes)]
        for each in (each for group in groups for each in group if not isinstance(each, Pass)):
            raise ArgumentError(f"expected a pass, such as MyPass(), but got {each!r}")
        split = len(self.to_gpu_stage)
        return Pipeline(sum(groups[:split], ()), sum(groups[split:], ()), self.observers)

    @property
    def on_kernels(self) -> Passes:
        """The passes that follow the emitters, at the gpu stage."""
        return tuple(takewhile(lambda each: each.name != LegalizeToGpu.name, self.to_gpu_stage[::-1]))[::-1]


DEFAULT = Pipeline()


def lower_to_gpu_stage(
    module: ir.Module, target: DeviceDescription, verify_each: bool = False, pipeline: Pipeline = DEFAULT
) -> None:
    entry_function(module)
    run_passes(module, [SetTarget(**dataclasses.asdict(target))])
    run_passes(
        module,
        pipeline.on_kernels if is_at_gpu_stage(module) else pipeline.to_gpu_stage,
        verify_each,
        pipeline.observers,
    )
    logging.getLogger(__name__).debug("generating machine code")


def lower_to_ptx(module: ir.Module, pipeline: Pipeline = DEFAULT) -> list[bytes]:
    """From the gpu stage."""
    run_passes(module, pipeline.to_ptx, observers=pipeline.observers)
    if top_level(module, "gpu.module"):
        raise CompileError(f"the pipeline leaves kernels that are not PTX: it needs '{NvvmToPtx.name}'")
    return ptx_of(module)


@forgetting()
def compile_program(
    module: ir.Module, device: str, target: DeviceDescription, verify_each: bool = False, pipeline: Pipeline = DEFAULT
) -> Program:
    """Compile for a kind of device, which need not be present. The module is used up."""
    if device == "emulator":
        from hlokit.lowering.backends.emulator import compile_for_emulator

        lower_to_gpu_stage(module, dataclasses.replace(target, has_cublas=False), verify_each, pipeline)
        return dataclasses.replace(build_program(module, b""), binary=compile_for_emulator(module))
    from hlokit.lowering.backends.background import BackgroundCompiler

    # Kernels can leave as soon as they are emitted, unless someone is yet to change or look at them.
    may_overlap = (pipeline.on_kernels, pipeline.to_ptx, pipeline.observers) == (DEFAULT.on_kernels, TO_PTX, ())
    with BackgroundCompiler(module, target.arch, partial(lower_to_ptx, pipeline=pipeline), may_overlap) as compiler:
        lower_to_gpu_stage(module, target, verify_each, pipeline)
        program = dataclasses.replace(build_program(module, b""), arch=target.arch)
        return dataclasses.replace(program, binary=compiler.finish(control_ptx(program.thunks, target.arch)).data)

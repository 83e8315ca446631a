"""Compile each workload to a cubin and, if there is a GPU, time it.

compile   milliseconds from StableHLO text to a cubin, the best of three
floor     megabytes of the inputs and results
touched   megabytes of the buffers that the thunks name, each counted once for each thunk
call      microseconds: the median over 5 batches of back-to-back calls on DeviceArrays
of copy   the floor over that time, as a share of the bandwidth of a large copy
"""

import argparse
import re
import statistics
import time
import timeit
from collections.abc import Iterator, Sequence
from functools import partial

import jax
import numpy as np
from workloads import WORKLOADS

import hlokit
from hlokit.dialects.reader import read_module
from hlokit.lowering import pipeline
from hlokit.lowering.mhlo.window_simplifiers import ScatterSimplifier
from hlokit.lowering.pass_manager import run_passes
from hlokit.runtime import thunks
from hlokit.runtime.device import get_device
from hlokit.runtime.program import Program


def compile_text(text: str, simplify_scatters: bool) -> Program:
    module = read_module(text)
    run_passes(module, [ScatterSimplifier()] * simplify_scatters)
    return pipeline.compile_program(module, "cuda", get_device().description)


def steps(sequence: Sequence[thunks.Thunk]) -> Iterator[tuple[str, int]]:
    """The name of each, and the bytes of its buffers."""
    for thunk in sequence:
        match thunk:
            case thunks.SequentialThunk():
                yield from steps(thunk.thunks)
            case thunks.KernelThunk():
                yield re.sub(r"^scatter_|_\d+$", "", thunk.name), sum(each.nbytes for each in thunk.arguments)
            case thunks.CopyThunk():
                yield "copy", 2 * thunk.target.nbytes
            case thunks.MemsetThunk():
                yield "memset", thunk.target.nbytes


def seconds_per_call(executable: hlokit.Executable, inputs: list[np.ndarray]) -> float:
    arguments = list(map(hlokit.to_device, inputs))

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            executable(*arguments)
        hlokit.synchronize()
        return (time.perf_counter() - start) / calls

    batch(3)
    return statistics.median(batch(50) for _ in range(5))


def copy_bandwidth() -> float:
    x = np.random.default_rng(0).random(1 << 28, np.float32)
    return 2 * x.nbytes / seconds_per_call(hlokit.compile(jax.jit(lambda x: -x).lower(x).as_text()), [x])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression for the names")
    parser.add_argument("--scatter-simplifier", action="store_true", help="run that pass before the default pipeline")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")

    device = get_device()
    bandwidth = copy_bandwidth() if device.name == "cuda" else None
    print(f"{'':20}{'compile':>8}{'floor':>8}{'touched':>8}{'call':>8}{'of copy':>8}  steps")
    for name, (function, inputs) in WORKLOADS.items():
        if not re.search(options.only, name):
            continue
        shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in inputs]
        build = partial(compile_text, jax.jit(function).lower(*shapes).as_text(), options.scatter_simplifier)
        program, compile_seconds = build(), min(timeit.repeat(build, number=1, repeat=3))
        floor = sum(spec.nbytes for spec in program.parameters + program.results)
        names, touched = zip(*steps(program.thunks), strict=True)
        timing = f"{'-':>8}{'-':>8}"
        if bandwidth:
            generator = np.random.default_rng(0)
            seconds = seconds_per_call(hlokit.Executable(program, device), [each.draw(generator) for each in inputs])
            timing = f"{seconds * 1e6:8.1f}{floor / bandwidth / seconds:8.0%}"
        sizes = f"{floor / 1e6:8.0f}{sum(touched) / 1e6:8.0f}"
        print(f"{name:20}{compile_seconds * 1e3:8.0f}{sizes}{timing}  {' '.join(names)}", flush=True)


if __name__ == "__main__":
    main()

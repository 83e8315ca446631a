"""Runs a program in hlokit, in hlokit with no fusion, and in XLA on the CPU, and compares the results."""

import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, reduce

import jax
import numpy as np
from known import difference

import hlokit
from hlokit.lowering.pipeline import DEFAULT, Pipeline
from hlokit.runtime.thunks import KernelThunk, walk_thunks
from hlokit.tools.xla_process import FAITHFUL_OPTIONS

LOOP_PASSES = ["hlo-fuse-loops", "hlo-unroll-loops", "hlo-pair-iterations", "hlo-transpose-loop-outputs"]
UNFUSED = reduce(Pipeline.drop, ["hlo-fusion", "merge-scatters", "window-to-select", *LOOP_PASSES], DEFAULT)
XLA_OPTIONS = {
    **FAITHFUL_OPTIONS,
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
}
XLA_REFUSALS = jax.errors.JaxRuntimeError, NotImplementedError


@dataclass
class Verdict:
    fault: str | None = None  # Its first line says what kind it is.
    notes: set = field(default_factory=set)  # The kernels that ran, and how the program was judged.


def _in_hlokit(program, text, pipeline, notes):
    donated = [number for number, each in enumerate(program.block.parameters) if each in program.donated]
    options = {"donate_argnums": donated, "deterministic": program.is_deterministic, "target": program.target}
    executable = hlokit.compile(text, pipeline=pipeline, **options)
    kernels = [each for each in walk_thunks(executable.thunks) if isinstance(each, KernelThunk)]
    notes.update(f"kernel {each.name.rpartition('_')[0]}" for each in kernels)
    arguments = list(map(hlokit.to_device, program.arguments))
    results = executable(*arguments)
    for number, (before, after) in enumerate(zip(program.arguments, arguments, strict=True)):
        assert number in donated or before.tobytes() == np.asarray(after).tobytes(), "an input was written"
    return list(map(np.asarray, results if isinstance(results, tuple) else [results]))


def in_xla(program):
    return list(map(np.asarray, program.lowered("cpu").compile(XLA_OPTIONS)(*program.arguments)))


def step_by_step_in_xla(program):
    """Slow, but XLA's own fusions and rewrites are sometimes wrong."""

    @cache
    def compiled(step):
        return jax.jit(lambda *arrays: step.run(arrays, True), compiler_options=XLA_OPTIONS)

    def run_step(step, arrays, is_for_xla):
        # With no jit, JAX runs loops, branches and calls in Python. It refuses to run an empty scan that way.
        splits = step.has_blocks and all(each.shape[:1] != (0,) for each in step.operands)
        with jax.disable_jit(splits):
            return step.run_blocks(arrays, is_for_xla, run_step) if splits else compiled(step)(*arrays)

    return list(map(np.asarray, program.block.run(program.arguments, True, run_step)))


def differences(program, results, reference):
    triples = enumerate(zip(results, reference, program.block.results, strict=True))
    found = [(number, difference(got, want, value.known)) for number, (got, want, value) in triples]
    return "".join(f"\nresult {number}: {text}" for number, text in found if text)


def judge(program, with_unfused=True, arch=None, with_xla=True, pipeline=DEFAULT):
    """With an architecture, the program is also compiled to a cubin. A result that XLA disputes is always unfused."""
    text, notes = program.lowered("cuda").as_text(), set()
    try:
        results = _in_hlokit(program, text, pipeline, notes)
        if arch:
            hlokit.compile(text, "cuda", deterministic=program.is_deterministic, target=arch)
            notes.add("compiled to a cubin")
        dispute = _against_xla(program, results, notes) if with_xla else ""
        if with_unfused or dispute or "compared with XLA" not in notes:
            notes.add("compared with hlokit unfused")
            if found := differences(program, results, _in_hlokit(program, text, UNFUSED, notes)):
                return Verdict("differs from hlokit unfused" + found, notes)
    except Exception as error:
        return Verdict(f"raised {type(error).__name__}\n{traceback.format_exc(-4)}", notes)
    return Verdict(dispute and "differs from XLA" + dispute, notes)


def _against_xla(program, results, notes):
    try:
        dispute = differences(program, results, in_xla(program))
    except XLA_REFUSALS:
        notes.add("XLA cannot run it")
        return ""
    notes.add("compared with XLA")
    with suppress(*XLA_REFUSALS):  # Then the dispute stands.
        if dispute and not (dispute := differences(program, results, step_by_step_in_xla(program))):
            notes.add("XLA agrees only step by step")
    return dispute

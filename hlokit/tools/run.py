"""hlokit-run. What needs MLIR is imported where it is used, so that a saved executable runs without it."""

import argparse
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from hlokit import api
from hlokit.errors import CompileError, DeviceError, HlokitError
from hlokit.runtime.executable import Executable
from hlokit.runtime.polymorphic import PolymorphicExecutable, Shapes
from hlokit.runtime.saved import is_saved_executable
from hlokit.source import LoadedSource, load_source
from hlokit.tools.array_files import Arrays, format_results, load_inputs, on_host, random_inputs
from hlokit.tools.common import (
    STANDARD_STREAM,
    dying_on_interrupt,
    exit_status,
    printable,
    read_input,
    report,
    show,
    write_outputs,
)
from hlokit.tools.comparison import differences
from hlokit.tools.profiling import Profile, measure
from hlokit.tools.progress import showing_progress
from hlokit.tools.run_options import parse_options, pipeline_for

if TYPE_CHECKING:
    from hlokit.lowering.pipeline import Pipeline
    from hlokit.tools.snapshots import PassRun

_log = logging.getLogger("hlokit.tools.run")


@dataclass
class _Job:
    """It prints and writes nothing itself, so that a failure leaves no part of an output."""

    options: argparse.Namespace
    source: LoadedSource
    pipeline: "Pipeline | None" = None
    runs: "list[PassRun]" = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    has_passed: bool = True
    profile: Profile | None = None

    def outputs(self) -> dict[str, bytes]:
        """By their paths."""
        options, outputs = self.options, {}
        self._choose_pipeline()
        _log.info("compiling")
        if options.emit and self.pipeline:
            from hlokit.tools.emit import emit

            outputs[options.output or STANDARD_STREAM] = emit(self.source, options, self.pipeline)
        else:
            results = self._execute()
            if path := options.output or (None if self.findings or self.profile else STANDARD_STREAM):
                outputs[path] = format_results(results, path)
        if options.report and self.pipeline:
            from hlokit.tools.html_report import render

            _log.info("writing the report")
            outputs[options.report] = render(self.source.name, self._seen(), self.pipeline, self.profile, self.findings)
        return outputs

    def _seen(self) -> "list[PassRun]":
        if not self.runs:
            raise HlokitError("no pass runs on this program, so there is none to check or to report on")
        return self.runs

    def _choose_pipeline(self) -> None:
        options = self.options
        is_observed = options.check_passes or options.report
        needs_pipeline = is_observed or options.emit or options.plugins or options.edits
        compiles = needs_pipeline or options.check or options.arch or options.deterministic or options.allow_tf32
        if compiles and is_saved_executable(self.source.data):
            raise HlokitError(f"'{self.source.name}' is compiled already, and can only be run and profiled")
        if needs_pipeline:
            from hlokit.tools.snapshots import Recorder

            pipeline = pipeline_for(options)
            self.pipeline = pipeline.observed_by(Recorder(pipeline.to_ptx, self.runs)) if is_observed else pipeline

    def _compile(self, pipeline: "Pipeline | None") -> Executable | PolymorphicExecutable:
        options = self.options
        if not is_saved_executable(self.source.data):
            choices = {"deterministic": options.deterministic, "allow_tf32": options.allow_tf32}
            return api.compile(self.source, options.device, target=options.target, pipeline=pipeline, **choices)
        executable = api.load(self.source.data)
        if options.device not in (None, executable.device.name):
            raise HlokitError(f"'{self.source.name}' was compiled for the device '{executable.device.name}'")
        return executable

    def _inputs_for(self, compiled: Executable | PolymorphicExecutable) -> Arrays:
        specs = compiled.program.parameters if isinstance(compiled, Executable) else compiled.parameters
        if self.options.input:
            return load_inputs(self.options.input, [each.dtype for each in specs])
        if isinstance(compiled, Executable):
            return random_inputs(compiled.program.parameters, self.options.seed)
        raise HlokitError(f"@main has dynamic dimensions ({', '.join(map(str, specs))}): give its inputs with --input")

    def _prepare(self, pipeline: "Pipeline | None") -> tuple[Executable, Arrays, Shapes | None]:
        """There are shapes if the program has dynamic dimensions."""
        inputs = self._inputs_for(compiled := self._compile(pipeline))
        if isinstance(compiled, Executable):
            return compiled, inputs, None
        shapes = tuple(each.shape for each in inputs)
        return compiled.specialize(*shapes), inputs, shapes

    def _execute(self) -> Arrays:
        options = self.options
        try:
            executable, inputs, shapes = self._prepare(self.pipeline)
            _log.info("running")
            results = on_host(executable(*inputs))
        except (CompileError, DeviceError):
            if options.check_passes and self.runs:  # An earlier pass may be to blame.
                with suppress(HlokitError):
                    self._check_passes(*self._prepare(None)[:2], None, None)
            raise
        xla_results = self._ask_xla(inputs, shapes) if options.check or options.check_passes else None
        if options.check and xla_results is not None:
            found = differences(results, xla_results, options.tolerance)
            verdict = "the results differ from XLA's:" if found else f"{len(results)} result(s) agree with XLA's"
            self.findings.append("\n  ".join([verdict, *found]))
            self.has_passed = not found
        if options.check_passes:
            self._check_passes(executable, inputs, xla_results, results)
        if options.profile or options.report:
            _log.info("profiling")
            self.profile = measure(executable, inputs)
        return results

    def _ask_xla(self, inputs: Arrays, shapes: Shapes | None) -> Arrays | None:
        from hlokit.tools.xla_reference import run_in_xla

        _log.info("running XLA")
        try:
            return run_in_xla(self.source, inputs, shapes)
        except HlokitError as error:
            if self.options.check:
                raise
            self.findings.append(f"{error.message}\nthe reference is the input, with only the required passes")
            return None

    def _check_passes(self, executable: Executable, inputs: Arrays, xla: Arrays | None, final: Arrays | None) -> None:
        from hlokit.tools.check_passes import PassChecker

        compare = partial(differences, tolerance=self.options.tolerance)
        checker = PassChecker(self._seen(), executable.device, inputs, compare)
        self.findings += checker.check(xla, final)
        self.has_passed &= checker.is_faultless


def _run(options: argparse.Namespace) -> int:
    if options.emit in ("cubin", "executable") and options.output in (None, STANDARD_STREAM) and sys.stdout.isatty():
        raise HlokitError(f"the {options.emit} is binary: name a file for it with -o")
    source, name = read_input(options.file)
    job = _Job(options, load_source(source, name))
    try:
        with dying_on_interrupt(), showing_progress():
            outputs = job.outputs()
    except MemoryError:
        raise HlokitError("the program's arrays do not fit in the host's memory") from None
    except HlokitError as error:
        _print(job.findings)
        report(error, source, name)
        return 1
    _print(job.findings + [str(job.profile)] * options.profile)
    write_outputs(outputs)
    return int(not job.has_passed)


def _print(texts: list[str]) -> None:
    for text in texts:
        show(printable(text, "\n"))


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _run(parse_options(arguments)))


if __name__ == "__main__":
    sys.exit(main())

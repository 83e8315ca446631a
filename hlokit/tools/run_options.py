"""The command line of hlokit-run."""

import argparse
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hlokit.runtime.description import DeviceDescription
from hlokit.tools.common import STANDARD_STREAM

if TYPE_CHECKING:
    from hlokit.lowering.pipeline import Pipeline


class _Edit(argparse.Action):
    """Edits of all kinds go in one list, since a later one may name a pass that an earlier one added."""

    def __call__(self, parser: Any, options: Any, values: Any, flag: str | None = None) -> None:
        options.edits = [*options.edits, (self.const, *values)]


def _parser() -> argparse.ArgumentParser:
    description = "Compile a program and run its function @main, or only compile it."
    parser = argparse.ArgumentParser("hlokit-run", description=description, allow_abbrev=False)
    add = parser.add_argument
    add("file", help="StableHLO, MHLO, a jax.export, any of hlokit's stages or an executable; '-' for standard input")
    add("--input", action="append", metavar="FILE", help="a .npy or .npz of parameters; the default is random values")
    add("--seed", type=int, default=0, help="for the random values")
    add("--device", choices=["cuda", "emulator"], help="the default is a GPU if there is one")
    add("--deterministic", action="store_true", help="make scatters give the same bits in each run")
    add("--allow-tf32", action="store_true", help="let f32 matrix products round to TF32")
    add("--emit", choices=["thunks", "ptx", "cubin", "executable"], help="only compile, which needs no GPU")
    add("--arch", help="such as sm_80; the default is the GPU's, or else sm_90")
    add(
        "-o", dest="output", metavar="FILE", help="for what is emitted, or the results: one as .npy, any number as .npz"
    )

    add = parser.add_argument_group("inspecting").add_argument
    add("--check", action="store_true", help="compare the results with XLA's on the CPU")
    add("--check-passes", action="store_true", help="name the first pass that changes the results")
    add("--tolerance", type=float, metavar="X", help="the relative error that both checks allow in floats of any type")
    add("--profile", action="store_true", help="print the time and the traffic of each instruction")
    add("--report", metavar="FILE.html", help="write a page of the passes, fusions, buffers, kernels and profile")

    add = parser.add_argument_group("changing the pipeline (PASS is NAME or NAME='key=value ...')").add_argument
    add("--load-pass-plugin", dest="plugins", action="append", default=[], metavar="FILE.py", help="declares passes")
    edit: dict[str, Any] = {"dest": "edits", "action": _Edit, "default": []}
    add("--insert-before", const="before", nargs=2, metavar=("OTHER", "PASS"), help="before OTHER's first run", **edit)
    add("--insert-after", const="after", nargs=2, metavar=("OTHER", "PASS"), help="after OTHER's last run", **edit)
    add("--drop-pass", const="drop", nargs=1, metavar="NAME", help="in all its runs", **edit)
    return parser


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    """`target` is added: the description of `--arch`, or None."""
    options = (parser := _parser()).parse_args(arguments)
    is_checking = options.check or options.check_passes
    if options.emit and (is_checking or options.profile):
        parser.error("--emit runs nothing, so there is nothing to check or to profile")
    if options.tolerance is not None and not (is_checking and 0 <= options.tolerance < float("inf")):
        parser.error("--tolerance takes a finite number from 0 up, and needs --check or --check-passes")
    for flag, path in ("-o", options.output), ("--report", options.report):
        if path not in (None, STANDARD_STREAM) and _are_same(path, options.file):
            parser.error(f"{flag} would overwrite the program")
    if options.report and options.output and _are_same(options.report, options.output):
        parser.error("--report and -o name the same file")
    options.target = DeviceDescription.for_arch(options.arch) if options.arch else None
    return options


def _are_same(path: str, other: str) -> bool:
    return os.path.realpath(path) == os.path.realpath(other)


def pipeline_for(options: argparse.Namespace) -> "Pipeline":
    from hlokit.lowering.pipeline import DEFAULT
    from hlokit.tools.passes import load_plugin, passes_for

    for path in options.plugins:
        load_plugin(path)
    pipeline = DEFAULT
    for how, name, *flag in options.edits:
        pipeline = pipeline.drop(name) if how == "drop" else pipeline.insert(*passes_for(*flag), **{how: name})
    return pipeline

"""Run passes on a program, in the order of their flags, and print the result."""

import argparse
import codecs
import io
import re
import sys
from collections.abc import Iterator, Sequence

from mlir import ir

from hlokit.dialects.reader import read_module
from hlokit.errors import HlokitError
from hlokit.lowering.pass_manager import PASSES, Observer, Pass, run_passes
from hlokit.lowering.pipeline import PIPELINES
from hlokit.source import load_source
from hlokit.tools.common import STANDARD_STREAM, exit_status, read_input, report, show, write_outputs
from hlokit.tools.expected_diagnostics import mismatches
from hlokit.tools.observers import IrPrinter, Timer, flag_of
from hlokit.tools.passes import load_plugin, parse_pipeline, passes_for

_SEPARATOR = "// -----"
_SWITCHES = {
    "split-input-file": f"treat the parts between '{_SEPARATOR}' lines as separate inputs",
    "verify-diagnostics": "succeed if the errors are exactly those named in '// expected-error {{...}}' comments",
    "emit-bytecode": "write bytecode rather than text",
    "mlir-print-op-generic": "print every op in generic form",
    "mlir-print-debuginfo": "print locations",
    "mlir-print-ir-before-all": "print the IR to standard error before each pass",
    "mlir-print-ir-after-all": "and after each",
    "mlir-print-ir-after-change": "print it after a pass only if the pass changed it",
    "mlir-timing": "report the time of each pass to standard error",
}
_LISTS = {
    "load-pass-plugin": ("FILE.py", "run a Python file that declares passes, ops or emitters"),
    "pass-pipeline": ("TEXT", "such as 'builtin.module(hlo-cse,gpu.module(cse))', in place of flags for passes"),
    "mlir-print-ir-before": ("PASS,...", "print the IR to standard error before these passes"),
    "mlir-print-ir-after": ("PASS,...", "and after these"),
}


def _list_of_passes() -> str:
    lines = ["passes (one dash or two; options as -pass='key=value key=value'):"]
    for name, each in sorted(PASSES.items()):
        lines.append(f"  --{name:29}{each.summary()}")
        lines += [f"{'':35}{option}" for option in each.describe_options()]
    lines += ["", "pipelines:"]
    lines += [f"  --{name:29}{' '.join(each.name for each in passes)}" for name, passes in PIPELINES.items()]
    return "\n".join([*lines, "", "Any other flag names a pass of upstream MLIR, such as --canonicalize."])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("hlokit-opt", description=__doc__, allow_abbrev=False, add_help=False)
    parser.add_argument("input", nargs="?", default=STANDARD_STREAM, help="the default is standard input")
    parser.add_argument("-h", "--help", "-help", action="store_true", help="show this, with the plugins' passes too")
    parser.add_argument("-o", dest="output", default=STANDARD_STREAM, metavar="FILE", help="where to write the result")
    for name, (value, text) in _LISTS.items():
        parser.add_argument(f"--{name}", action="append", default=[], metavar=value, help=text)
    for name, text in _SWITCHES.items():
        parser.add_argument(f"--{name}", action="store_true", help=text)
    return parser


def _name(argument: str) -> str | None:
    return argument.lstrip("-").partition("=")[0] if argument.startswith("-") else None


def _is_pass_flag(argument: str) -> bool:
    return _name(argument) not in (None, "", "o", "h", "help", *_SWITCHES, *_LISTS)


def _printer(options: argparse.Namespace, passes: list[Pass]) -> IrPrinter:
    def text_of(module: ir.Module) -> str:
        return module.operation.get_asm(
            enable_debug_info=options.mlir_print_debuginfo, print_generic_op_form=options.mlir_print_op_generic
        )

    before, after = (
        {name for each in names for name in each.split(",")}
        for names in (options.mlir_print_ir_before, options.mlir_print_ir_after)
    )
    for name in (before | after) - {*map(flag_of, passes), *PASSES}:
        passes_for(name)  # Raises, unless it is upstream's.
    after_all = options.mlir_print_ir_after_all or (options.mlir_print_ir_after_change and not after)
    return IrPrinter(
        text_of,
        None if options.mlir_print_ir_before_all else before,
        None if after_all else after,
        options.mlir_print_ir_after_change,
    )


def _parts(source: bytes) -> Iterator[bytes]:
    """Each is preceded by blank lines, so that its line numbers are those of the whole."""
    lines_before = 0
    for part in re.split(rf"(?m)^{_SEPARATOR}(?=\s*$)".encode(), source.removeprefix(codecs.BOM_UTF8)):
        yield b"\n" * lines_before + part
        lines_before += part.count(b"\n")


def _bytecode(module: ir.Module) -> bytes:
    module.operation.write_bytecode(file := io.BytesIO())
    return file.getvalue()


def _run(arguments: Sequence[str]) -> int:
    own = [
        f"--{each.lstrip('-')}" if _name(each) in (*_SWITCHES, *_LISTS) else each
        for each in arguments
        if not _is_pass_flag(each)
    ]
    options, flags = _parser().parse_args(own), list(filter(_is_pass_flag, arguments))
    for path in options.load_pass_plugin:
        load_plugin(path)
    if options.help:
        show(f"{_parser().format_help()}\n{_list_of_passes()}")
        return 0
    if options.pass_pipeline and flags:
        raise HlokitError(f"'{flags[0]}' cannot be used with --pass-pipeline")
    if options.emit_bytecode and (
        options.split_input_file or (options.output == STANDARD_STREAM and sys.stdout.isatty())
    ):
        raise HlokitError("bytecode holds one module, and is binary: do not split the input, and name a file with -o")
    passes = [
        each for group in (*map(passes_for, flags), *map(parse_pipeline, options.pass_pipeline)) for each in group
    ]
    printer, timer = _printer(options, passes), Timer()
    observers: list[Observer] = [printer, lambda each, _: timer.section(flag_of(each))]

    source, name = read_input(options.input)
    outputs, failed = [], False
    for part in _parts(source) if options.split_input_file else [source]:
        output, error = b"", None
        try:
            with timer.section("Parser"):
                module = read_module(load_source(part, name))
            run_passes(module, passes, True, observers)
            with timer.section("Output"):
                output = _bytecode(module) if options.emit_bytecode else printer.text_of(module).encode()
        except HlokitError as raised:
            error = raised
        outputs.append(output)
        for each in mismatches(part, name, error) if options.verify_diagnostics else filter(None, [error]):
            report(each, source, name)
            failed = True
    if not failed or options.output == STANDARD_STREAM:
        write_outputs({options.output: f"\n{_SEPARATOR}\n".encode().join(outputs)})
    if options.mlir_timing:
        print(timer.report(), file=sys.stderr)
    return int(failed)


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _run(sys.argv[1:] if arguments is None else arguments))


if __name__ == "__main__":
    sys.exit(main())

"""Passes as a command line names them: by flags, in a pipeline's text, and from plugins."""

import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from mlir.passmanager import PassManager

from hlokit.dialects import create_context
from hlokit.errors import HlokitError
from hlokit.lowering.pass_manager import PASSES, Pass, Upstream
from hlokit.lowering.pipeline import PIPELINES

_CLOSING = {"(": ")", "{": "}"}


def load_plugin(path: str) -> None:
    """Run a Python file. The passes, ops and emitters that it declares can be used from then on."""
    file = Path(path).absolute()
    spec = importlib.util.spec_from_file_location(f"hlokit_plugin_{file.stem}", file)
    if spec is None or spec.loader is None or not file.is_file():
        raise HlokitError(f"cannot load the plugin '{path}': it must be a .py file")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)  # A dataclass looks its module up.
    sys.path.append(str(file.parent))  # For the files beside it.
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise HlokitError(f"the plugin raised {type(error).__name__}: {error}", f"{path}:{line}") from error


def passes_for(flag: str) -> list[Pass]:
    """For `name` or `name=options`, after any dashes."""
    name, _, options = flag.lstrip("-").partition("=")
    return _named(name, options, (), f"flag '{flag}'")


def parse_pipeline(text: str) -> list[Pass]:
    """For MLIR's syntax, such as `builtin.module(hlo-cse,gpu.module(cse),gather-expander{mode=all})`."""
    whole = re.fullmatch(r"\s*(?:builtin\.module|any)\s*\((.*)\)\s*", text, re.DOTALL)
    if whole is None:
        raise HlokitError(f"a pass pipeline must be wrapped as 'builtin.module(...)', but got '{text}'")
    return list(_parse_list(whole[1], ()))


def _parse_list(text: str, anchors: tuple[str, ...]) -> Iterator[Pass]:
    for item in filter(None, map(str.strip, _split(text))):
        if nested := re.fullmatch(r"([\w.]+)\s*\((.*)\)", item, re.DOTALL):
            yield from _parse_list(nested[2], (*anchors, nested[1]))
        else:
            name, _, options = item.partition("{")
            yield from _named(name.strip(), options.removesuffix("}"), anchors, f"pass '{item}'")


def _split(text: str) -> Iterator[str]:
    """At the commas that are in no brackets."""
    open_brackets, start = [], 0
    for place, letter in enumerate(text):
        if letter in _CLOSING:
            open_brackets.append(_CLOSING[letter])
        elif letter in _CLOSING.values() and (not open_brackets or open_brackets.pop() != letter):
            raise HlokitError(f"unbalanced '{letter}' in the pass pipeline '{text}'")
        elif letter == "," and not open_brackets:
            yield text[start:place]
            start = place + 1
    if open_brackets:
        raise HlokitError(f"missing '{open_brackets[-1]}' in the pass pipeline '{text}'")
    yield text[start:]


def _named(name: str, options: str, anchors: tuple[str, ...], what: str) -> list[Pass]:
    if name in PASSES or (name in PIPELINES and not options):
        if set(anchors) - {"func.func"}:
            raise HlokitError(f"{what} runs on the whole module, and cannot be nested in '{anchors[-1]}'")
        if name in PIPELINES:
            return list(PIPELINES[name])
        return [PASSES[name].from_options(dict(each.partition("=")[::2] for each in options.split()))]
    pipeline = f"{name}{{{options}}}" if options else name
    for anchor in reversed(anchors):
        pipeline = f"{anchor}({pipeline})"
    try:
        PassManager.parse(f"builtin.module({pipeline})", create_context())
    except ValueError as error:
        detail = "" if "does not refer to a registered pass" in str(error) else f": {str(error).strip()}"
        raise HlokitError(f"unknown or misused {what}{detail}; see hlokit-opt --help") from None
    return [Upstream(pipeline)]

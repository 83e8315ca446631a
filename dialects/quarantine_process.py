"""The process behind `quarantine.py`. It answers each pickled program with its text, or with a CompileError."""

import bisect
import os
import pickle
import re
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from mlir import ir

from hlokit.dialects import create_context
from hlokit.dialects.diagnostics import NAMELESS_FILE, from_mlir_error
from hlokit.dialects.importer.foreign import jaxlib_context, parse_bytecode, parsed
from hlokit.dialects.quarantine import is_bytecode, is_stablehlo_bytecode
from hlokit.errors import CompileError


def _answer(data: bytes, in_jaxlib: bool) -> bytes:
    if is_bytecode(data):
        answer, has_crashed = _in_a_fork(_disassembled, data)
        damage = "this bytecode is damaged, or nests too deeply: MLIR crashed on it, or ran out of time or memory"
        return pickle.dumps(CompileError(damage)) if has_crashed else answer
    parse = _try_parsing_in_jaxlib if in_jaxlib else _try_parsing
    last_words, has_crashed = _in_a_fork(parse, data)
    return pickle.dumps(_crash_in_text(parse, data, last_words) if has_crashed else data)


def _disassembled(bytecode: bytes) -> bytes:
    """Pickled, as the answer."""
    own_error = None
    with create_context():
        if not is_stablehlo_bytecode(bytecode):
            try:
                return pickle.dumps(_printed(ir.Module.parse(bytecode)))
            except ir.MLIRError as error:
                own_error = from_mlir_error(error)
        try:
            with jaxlib_context():
                return pickle.dumps(_printed(parse_bytecode(bytecode)))
        except CompileError as error:
            return pickle.dumps(error if own_error is None or b"mhlo" in bytecode else own_error)


def _printed(module: Any) -> bytes:
    return module.operation.get_asm(binary=True, enable_debug_info=True, print_generic_op_form=True)


def _try_parsing(text: bytes) -> bytes:
    with suppress(ir.MLIRError):  # The caller will meet it too.
        ir.Module.parse(text, create_context())
    return b""


def _try_parsing_in_jaxlib(text: bytes) -> bytes:
    with suppress(CompileError), create_context(), parsed(text):
        pass
    return b""


def _crash_in_text(parse: Callable[[bytes], bytes], text: bytes, last_words: bytes) -> CompileError:
    """It is at the last line of the shortest start of the text that crashes too."""
    lines = text.split(b"\n")
    line = bisect.bisect(range(len(lines)), False, key=lambda n: _in_a_fork(parse, b"\n".join(lines[:n]))[1])
    assertion = re.search(rb"Assertion .*", last_words)
    cause = f": {assertion[0].decode(errors='replace')}" if assertion else ""
    return CompileError(f"MLIR crashes on what is written up to this line{cause}", f"{NAMELESS_FILE}:{line}:1")


def _in_a_fork(work: Callable[[bytes], bytes], data: bytes) -> tuple[bytes, bool]:
    """What the work gave, or else what it printed, and whether it crashed. Even a survivor's heap may be corrupt."""
    with TemporaryFile() as result, TemporaryFile() as errors:
        if (child := os.fork()) == 0:
            os.dup2(errors.fileno(), sys.stderr.fileno())
            _limit_resources(len(data))
            result.write(work(data))
            result.flush()
            os._exit(0)
        has_crashed = os.waitpid(child, 0)[1] != 0
        (output := errors if has_crashed else result).seek(0)
        return output.read(), has_crashed


def _limit_resources(nbytes: int) -> None:
    """A damaged count can ask for any amount of memory or time. These are several times what a sound file takes."""
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = {resource.RLIMIT_AS: in_use + (1 << 29) + 200 * nbytes, resource.RLIMIT_CPU: 5 + (nbytes >> 18)}
    for kind, limit in (limits | {resource.RLIMIT_CORE: 0}).items():
        soft, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (limit if soft == resource.RLIM_INFINITY else min(limit, soft), hard))


if __name__ == "__main__":
    _try_parsing_in_jaxlib(b"")  # The first contexts are slow to make, and each fork would pay for that.
    with suppress(EOFError, BrokenPipeError):  # The process that started this one has ended.
        while True:
            sys.stdout.buffer.write(_answer(*pickle.load(sys.stdin.buffer)))
            sys.stdout.buffer.flush()

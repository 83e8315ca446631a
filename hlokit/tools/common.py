"""What the tools share: their input, their output and how they report errors."""

import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from hlokit.errors import HlokitError
from hlokit.runtime.files import write_files
from hlokit.source import read_file

STANDARD_STREAM = "-"


def read_input(path: str) -> tuple[bytes, str]:
    """The bytes of a file or of standard input, and its name in locations."""
    if path != STANDARD_STREAM:
        return read_file(Path(path)), path
    if sys.stdin is None:
        raise HlokitError("cannot read standard input: it is closed")
    return sys.stdin.buffer.read(), "<stdin>"


def write_outputs(outputs: Mapping[str, bytes]) -> None:
    """By their paths. If one cannot be written, no file changes."""
    for path in (each for each in outputs if each.endswith("/")):
        raise HlokitError(f"cannot write '{path}': that names a folder")
    write_files({Path(path): data for path, data in outputs.items() if path != STANDARD_STREAM})
    if STANDARD_STREAM in outputs:
        _write_standard_output(outputs[STANDARD_STREAM])


def show(text: str) -> None:
    _write_standard_output(f"{text}\n".encode(getattr(sys.stdout, "encoding", "ascii"), "backslashreplace"))


def _write_standard_output(data: bytes) -> None:
    """A reader that has seen enough, such as `head`, changes neither the exit status nor the files."""
    if sys.stdout is None:
        raise HlokitError("cannot write to standard output: it is closed")
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again as it exits.
        if not isinstance(error, BrokenPipeError):
            raise HlokitError(f"cannot write to standard output: {error.strerror}") from None


def printable(text: str, kept: str = "") -> str:
    """A name from a program must not steer the terminal."""
    return "".join(letter if letter.isprintable() or letter in kept else repr(letter)[1:-1] for letter in text)


def line_and_column(error: HlokitError, name: str) -> tuple[int, int] | None:
    """Where an error is, if it is in the file of that name."""
    found = re.fullmatch(rf"{re.escape(name)}:(\d+):(\d+)", error.location or "")
    return (int(found[1]), int(found[2])) if found else None


def report(error: HlokitError, source: bytes = b"", name: str = "") -> None:
    """Print an error as compilers do, above the line that it points at."""
    print(printable(str(error) if error.location else f"error: {error}", "\n"), file=sys.stderr)
    line, column = line_and_column(error, name) or (0, 0)
    lines = source.split(b"\n")
    if 0 < line <= len(lines) and len(text := lines[line - 1].decode(errors="replace").rstrip()) <= 500:
        print(printable(text, "\t"), " " * (column - 1) + "^", sep="\n", file=sys.stderr)


@contextmanager
def dying_on_interrupt() -> Iterator[None]:
    """Python's own handler would wait for a kernel, whose loop may never end. Write no files in here."""
    handler = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.SIG_DFL if handler is signal.default_int_handler else handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def exit_status(run: Callable[[], int]) -> int:
    try:
        return run()
    except HlokitError as error:
        report(error)
        return 1
    except BrokenPipeError:  # Of standard error.
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT

"""Errors in a user's own code, reported by its name and at its line."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

from hlokit.errors import CompileError

_OUR_FOLDERS = str(Path(__file__).parents[1]), contextlib.__file__


@contextlib.contextmanager
def blamed_on(culprit: str) -> Iterator[None]:
    """For a `with`, or as a decorator. An exit counts as an error, or a tool would report success."""
    try:
        yield
    except CompileError as error:
        raise CompileError(f"in {culprit}: {error.message}", error.location) from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(_OUR_FOLDERS)] or frames
        raise CompileError(f"{culprit} raised {error!r}", f"{own[-1].filename}:{own[-1].lineno}") from error

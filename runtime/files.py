"""Writing files so that readers see all of each or none, and so that a failure leaves them as they were."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from hlokit.errors import FileError


def write_atomically(path: Path, data: bytes, mode: int) -> None:
    """It does not wait for the disk, so a crash of the machine may leave the file torn."""
    with _staged(path, data, mode, is_durable=False):
        pass


def write_files(contents: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are written out. One that is there gains no permissions."""
    with ExitStack() as stack:
        for path, data in contents.items():
            stack.enter_context(_failing_as_file_error(path))
            if (descriptor := _descriptor_named(path)) is not None:  # The shell may have it append to a file.
                with open(descriptor, "wb", closefd=False) as file:
                    file.write(data)
            elif path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
                path.write_bytes(data)
            else:
                mode = path.stat().st_mode & 0o777 if path.exists() else 0o666
                stack.enter_context(_staged(Path(os.path.realpath(path)), data, mode, is_durable=True))


def _descriptor_named(path: Path) -> int | None:
    found = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", str(path))
    return int(found[1]) if found else {"/dev/stdout": 1, "/dev/stderr": 2}.get(str(path))


@contextmanager
def _staged(path: Path, data: bytes, mode: int, is_durable: bool) -> Iterator[None]:
    """Write the data beside the file, and put it in its place if the `with` ends well."""
    unfinished = path.parent / f"hlokit-{os.urandom(8).hex()}.partial"
    try:
        with open(unfinished, "xb", opener=partial(os.open, mode=mode)) as file:
            file.write(data)
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        yield
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@contextmanager
def _failing_as_file_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot write '{path}': {error.strerror}") from None

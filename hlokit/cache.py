"""The cache of compilations on disk: one file for each. Whatever goes wrong with it costs only the caching."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from hlokit.cache_key import key_for, sources_are_unchanged
from hlokit.errors import HlokitError
from hlokit.runtime.files import write_atomically
from hlokit.runtime.serialization import deserialize, serialize

T = TypeVar("T")

MAX_BYTES = 1 << 30
MAX_ENTRIES = 2048  # Each miss lists them all.
_OUR_FILES = re.compile(r"[0-9a-f]{64}\.hlokit|hlokit-[0-9a-f]{16}\.partial")  # The folder may hold others.


def cached(compute: Callable[..., T], *inputs: object) -> T:
    """`compute(*inputs)`, which must depend on nothing else but the compiler, and give what can be serialized."""
    folder = cache_folder()
    key = key_for(compute.__qualname__, *inputs) if folder else None
    if folder is None or key is None:
        return compute(*inputs)
    path = folder / f"{key}.hlokit"
    with suppress(OSError, HlokitError):
        match deserialize(_read(path)):
            case (stored_key, value) if stored_key == key:
                return value
    value = compute(*inputs)
    if sources_are_unchanged():
        with suppress(OSError):
            _write(path, serialize((key, value)))
    return value


def cache_folder() -> Path | None:
    chosen = os.environ.get("HLOKIT_CACHE_DIR")
    if chosen == "off":
        return None
    try:
        return Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "hlokit")).expanduser()
    except RuntimeError:  # The user has no home.
        return None


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise PermissionError("an entry holds code, so it must be one that only this user can have written")
        with suppress(OSError):
            os.utime(file.fileno())  # Those that were used last are evicted last.
        return file.read()


def _write(path: Path, data: bytes) -> None:
    """There is no fsync: the checksum finds an entry that a crash has torn."""
    if len(data) > MAX_BYTES // 2:
        return
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    _evict(path.parent, len(data))
    write_atomically(path, data, 0o600)


def _evict(folder: Path, total_bytes: int) -> None:
    """Make room for one more entry of that size. Other processes may be evicting too."""
    files = []
    for entry in os.scandir(folder):
        if _OUR_FILES.fullmatch(entry.name):
            with suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for count, (_, size, path) in enumerate(sorted(files, reverse=True), 2):
        total_bytes += size
        if total_bytes > MAX_BYTES or count > MAX_ENTRIES:
            with suppress(OSError):
                Path(path).unlink()

"""A bounded copy of remote files on this machine, shared by its processes. The least recently used go first."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from data_prep.errors import UserError
from data_prep.storage import LocalLocation, Location

DEFAULT_LIMIT_GB = 20
ABANDONED_SECONDS = 3600


def cache_folder() -> Path:
    """Where wslab keeps what belongs to this machine, and not to a workspace."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wslab")
    return Path(os.environ.get("WSLAB_CACHE_DIR") or default)


def gigabytes_setting(name: str, default: float) -> float:
    """The size in an environment variable, in bytes."""
    try:
        return float(os.environ.get(name) or default) * 1e9
    except ValueError:
        raise UserError(f"{name} must be a number of gigabytes, such as 20.") from None


def read_through(file: Location, file_size: int, offset: int, size: int) -> bytes:
    """Read part of a file whose content never changes, fetching the whole of it if it is remote."""
    if isinstance(file, LocalLocation):
        return file.read(offset, size)
    copy = _copy_of(file)
    with contextlib.suppress(FileNotFoundError):
        os.utime(copy.path)
        return copy.read(offset, size)
    limit = gigabytes_setting("WSLAB_LOCAL_COPY_GB", DEFAULT_LIMIT_GB)
    if file_size <= limit:
        folder = copy.path.parent
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(folder / f"{copy.name[:2]}.lock"):
            if not copy.exists():
                _shrink(folder, min(limit - file_size, _used(folder) + copy.free_bytes() / 2 - file_size))
                with copy.writing() as sink:
                    file.download(sink)
        _shrink(folder, limit)
        with contextlib.suppress(FileNotFoundError):  # Another process may have needed the room.
            return copy.read(offset, size)
    return file.read(offset, size)


def read_into(file: Location, file_size: int, parts: Sequence[tuple[int, memoryview]]) -> bool:
    """Fill buffers from offsets, as `read_through` would. Returns whether the file had all of it."""
    try:
        if isinstance(file, LocalLocation):
            with file.path.open("rb", buffering=0) as source:
                return all(os.preadv(source.fileno(), [place], offset) == len(place) for offset, place in parts)
        for offset, place in parts:
            if len(data := read_through(file, file_size, offset, len(place))) < len(place):
                return False
            place[:] = data
    except FileNotFoundError:
        return False
    return True


def forget(file: Location) -> None:
    """Drop the copy of a file, so that the next read fetches it again."""
    if not isinstance(file, LocalLocation):
        _copy_of(file).delete()


def _copy_of(file: Location) -> LocalLocation:
    return LocalLocation(cache_folder() / "copies" / hashlib.sha256(str(file).encode()).hexdigest())


def _copies(folder: Path) -> list[tuple[float, int, Path]]:
    """Finished copies, and downloads that a killed process left, oldest first."""
    found = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if not path.suffix or (path.suffix == ".partial" and status.st_mtime < time.time() - ABANDONED_SECONDS):
                found.append((status.st_mtime, status.st_size, path))
    return sorted(found)


def _used(folder: Path) -> int:
    return sum(size for _, size, _ in _copies(folder))


def _shrink(folder: Path, target: float) -> None:
    copies = _copies(folder)
    used = sum(size for _, size, _ in copies)
    for _, size, path in copies:
        if used <= target:
            return
        path.unlink(missing_ok=True)
        used -= size

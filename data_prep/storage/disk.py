"""Locations on this machine's disks."""

import contextlib
import errno
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from data_prep.errors import UserError
from data_prep.storage.location import Entry, Location
from data_prep.storage.partial import unfinished


@dataclass(frozen=True)
class LocalLocation(Location):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, path: str) -> LocalLocation:
        return LocalLocation(self.path / path)

    @property
    def parent(self) -> LocalLocation:
        return LocalLocation(self.path.parent)

    @property
    def name(self) -> str:
        return self.path.name

    def size(self) -> int | None:
        return self.path.stat().st_size if self.path.is_file() else None

    def sizes(self, names: Sequence[str]) -> dict[str, int]:
        found = {}
        for name in names:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                found[name] = os.stat(os.path.join(self.path, name)).st_size
        return found

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    @contextlib.contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        with self.parent.scratch() as scratch:
            with scratch.open("wb") as file:
                yield file
            self.put(scratch)

    def put(self, finished: Path) -> None:
        with finished.open("rb+") as file:
            os.fsync(file.fileno())
        finished.replace(self.path)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with unfinished(self.path) as path:
                yield path
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise UserError(f"The disk that holds {self} is full. Free some space, and repeat the command.") from None

    def move_to(self, target: Location) -> None:
        assert isinstance(target, LocalLocation)
        target.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.replace(target.path)

    def _nearest(self) -> Path:
        """This path, or the first above it that exists."""
        return next(path for path in (self.path, *self.path.parents) if os.path.lexists(path))

    def require_writable(self) -> None:
        try:
            with unfinished(self._nearest()):
                pass
        except OSError as error:
            raise UserError(f"Cannot write in {self} ({error.strerror}). Give another place.") from None

    def walk(self, skip: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        if self.path.is_dir():
            yield from _walk(str(self.path), "", skip, frozenset())

    def is_link(self) -> bool:
        return self.path.is_symlink()

    def delete(self) -> None:
        if self.path.is_dir() and not self.is_link():
            shutil.rmtree(self.path)
        else:
            self.path.unlink(missing_ok=True)

    def free_bytes(self) -> float:
        return shutil.disk_usage(self._nearest()).free

    @contextlib.contextmanager
    def lock(self, blocking: bool = True) -> Iterator[Callable[[], None]]:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise self.busy() from None
        try:
            yield lambda: None  # The system keeps a file lock for as long as its process lives.
        finally:
            lock.release()

    def local_lock(self) -> contextlib.AbstractContextManager[object]:
        return self.lock()


def _walk(folder: str, prefix: str, skip: Callable[[str], bool] | None, above: frozenset[str]) -> Iterator[Entry]:
    """Follow links, as datasets are often linked together, but not round a loop."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        items = os.scandir(folder)
    except PermissionError:
        raise UserError(f"Cannot read the folder {folder}. Give yourself the right to, or move it away.") from None
    with items:
        for item in items:
            if skip and skip(item.name):
                continue
            try:
                status = None if item.is_dir() else item.stat()
            except OSError:  # A link to nothing or to itself is listed, so that reading it reports it.
                yield Entry(prefix + item.name, 0, 0)
                continue
            if status:
                yield Entry(prefix + item.name, status.st_size, status.st_mtime_ns)
            else:
                yield from _walk(item.path, f"{prefix}{item.name}/", skip, above | {real})

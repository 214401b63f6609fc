"""Unfinished files and folders on disk. Each is locked while its process lives, so a later one can clear the rest."""

import contextlib
import fcntl
import functools
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

NAME = re.compile(r"\.[0-9a-f]{32}\.partial")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@functools.cache
def clear_abandoned(folder: Path) -> None:
    """Once in a process, since a folder may hold many files."""
    with contextlib.suppress(OSError):
        for name in filter(NAME.fullmatch, os.listdir(folder)):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, descriptor := os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW))
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                _remove(folder / name)


@contextlib.contextmanager
def unfinished(folder: Path, is_folder: bool = False) -> Iterator[Path]:
    """A new, empty one, which is removed at the end if it is still there."""
    clear_abandoned(folder)
    while True:
        path = folder / f".{uuid.uuid4().hex}.partial"
        with contextlib.ExitStack() as stack:
            stack.callback(_remove, path)
            if is_folder:
                path.mkdir(0o700)
            descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, descriptor)
            with contextlib.suppress(OSError):  # Where nothing can be locked, nothing is cleared.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if path.exists():  # Another process may have cleared it before it was locked.
                yield path
                return


def temporary_folder() -> contextlib.AbstractContextManager[Path]:
    return unfinished(Path(tempfile.gettempdir()), is_folder=True)

"""Rows of one size, each followed by its checksum, in a folder of numbered chunks.

A batch of any rows is read and checked in one call, without the GIL.
"""

import contextlib
import functools
import math
import os
import resource
import sys
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_prep.parallel import IO_THREADS, thread_map
from data_prep.storage.local_copy import Download, LocalCopy
from data_prep.storage.location import Location

Rows = NDArray[np.int64]
CHECKSUM_BYTES = 8
MAX_OPEN = 1024
"""More than the chunks that training shuffles together, so that each is opened about once an epoch."""
LIMIT_SHARE = 8
"""One reader takes at most this fraction of the process's descriptors."""


@functools.cache
def _most_open() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = LIMIT_SHARE * MAX_OPEN
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return MAX_OPEN
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
        )
    return max(1, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // LIMIT_SHARE)


@functools.cache
def _syscalls() -> Any:
    from data_prep.storage import syscalls  # numba is slow to import.

    return syscalls


def _checksum(data: NDArray[np.uint8], row: int) -> bytes:
    return int(_syscalls().checksum(data, row)).to_bytes(CHECKSUM_BYTES, sys.byteorder)


class _OpenChunks:
    """Its files close once nothing holds it, so that no thread reads from a descriptor that was used again."""

    def __init__(self, chunks: int) -> None:
        self.by_chunk, self.count = np.full(chunks, -1, np.int32), 0

    def __del__(self) -> None:
        if self.count and not sys.is_finalizing():
            _syscalls().close_all(self.by_chunk)


class RowFiles:
    def __init__(self, folder: Location, rows: int, row_bytes: int, chunk_rows: int) -> None:
        self.folder, self.rows, self.row_bytes, self.chunk_rows = folder, rows, row_bytes, chunk_rows
        self.chunks = range(math.ceil(rows / chunk_rows))
        self._copy, self._opening = LocalCopy(folder), threading.Lock()
        self.close()

    def close(self) -> None:
        """Let go of the open files. A later read opens them again."""
        self._open = _OpenChunks(len(self.chunks))

    def name(self, chunk: int) -> str:
        return f"{chunk:07d}.tokens"

    def size(self, chunk: int) -> int:
        return min(self.chunk_rows, self.rows - chunk * self.chunk_rows) * (self.row_bytes + CHECKSUM_BYTES)

    def rows_of(self, chunk: int) -> Rows:
        return np.arange(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, self.rows))

    def missing(self, chunks: range) -> list[int]:
        """Those that are not stored whole."""
        sizes = self.folder.sizes(list(map(self.name, chunks)))
        return [chunk for chunk in chunks if sizes.get(self.name(chunk)) != self.size(chunk)]

    def write(self, chunk: int, data: bytes) -> None:
        """`data` is the chunk's rows, end to end."""
        each = zip(np.frombuffer(data, np.uint8).reshape(-1, self.row_bytes), self.rows_of(chunk).tolist(), strict=True)
        self._copy.write(
            self.name(chunk), b"".join(part for row, at in each for part in (row.data, _checksum(row, at)))
        )

    def downloads(self, rows: Rows) -> list[Download]:
        """What this machine must fetch to read these rows."""
        if not self._copy.remote:
            return []
        return self._downloads(self._closed(self._open, rows))

    def _closed(self, held: _OpenChunks, rows: Rows) -> list[int]:
        chunks = rows // self.chunk_rows
        return sorted(set(chunks[held.by_chunk[chunks] < 0].tolist()))

    def _downloads(self, chunks: list[int]) -> list[Download]:
        named = zip(chunks, map(self.name, chunks), strict=True)
        return [Download(self._copy, name, self.size(chunk)) for chunk, name in named if not self._copy.has(name)]

    def read(self, rows: Rows, into: NDArray[np.uint8]) -> list[int]:
        """Fill a contiguous array with the rows. Returns the places of those whose chunk is missing or damaged."""
        if not into.flags.c_contiguous or (len(rows) and not 0 <= rows.min() <= rows.max() < self.rows):
            raise IndexError("The rows must be in the files, and the array contiguous")  # Nothing below checks.
        into, step, unread = into.reshape(len(rows), self.row_bytes), _most_open(), []
        for first in range(0, len(rows), step):
            held = self._opened(some := rows[first : first + step])
            failed = _syscalls().pread_rows(held.by_chunk, some, self.chunk_rows, into[first:])
            unread += [first + at for at in failed if not self._read_row(int(some[at]), into[first + at])]
        return unread

    def _opened(self, rows: Rows) -> _OpenChunks:
        if not self._closed(held := self._open, rows):
            return held
        with self._opening:
            closed = self._closed(held := self._open, rows)
            if held.count + len(closed) > _most_open():
                self.close()
                closed = self._closed(held := self._open, rows)
            self._open_each(held, closed)
        if self._copy.remote and (absent := self._closed(held, rows)):
            list(thread_map(Download.run, self._downloads(absent), IO_THREADS))
            with self._opening:
                self._open_each(held, self._closed(held, rows))
        return held

    def _open_each(self, held: _OpenChunks, chunks: list[int]) -> None:
        if chunks:
            paths = np.array([os.fsencode(self._copy.path(self.name(chunk))) + b"\0" for chunk in chunks])[:, None]
            held.count += len(chunks)
            held.by_chunk[chunks] = _syscalls().open_all(paths.view(np.uint8), os.O_RDONLY | os.O_CLOEXEC)

    def _read_row(self, row: int, into: NDArray[np.uint8]) -> bool:
        """From the storage itself, where the copy had no room or is damaged, or the file was replaced."""
        chunk, place = divmod(row, self.chunk_rows)
        if self._open.by_chunk[chunk] >= 0:
            self._copy.forget(self.name(chunk))
            self.close()
        stride = self.row_bytes + CHECKSUM_BYTES
        try:
            data = (self.folder / self.name(chunk)).read(place * stride, stride)
        except FileNotFoundError:
            return False
        if len(data) == stride:
            into[:] = np.frombuffer(data, np.uint8, self.row_bytes)
        return len(data) == stride and _checksum(into, row) == data[self.row_bytes :]

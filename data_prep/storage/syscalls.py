"""Loops of system calls. In Python, each call would let go of the GIL, and then wait to have it back."""

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

Descriptors = NDArray[np.int32]
_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_preadv = types.ExternalFunction("preadv", types.intp(types.intc, types.uintp, types.intc, types.int64))
_close = types.ExternalFunction("close", types.intc(types.intc))


@numba.njit(nogil=True, cache=True)
def open_all(paths: NDArray[np.uint8], flags: int) -> Descriptors:
    """Each row is a path that ends in a zero. A file that cannot be opened gets -1."""
    descriptors = np.empty(len(paths), np.int32)
    for at in range(len(paths)):
        descriptors[at] = _open(paths[at].ctypes.data, flags)
    return descriptors


@numba.njit(nogil=True, cache=True)
def close_all(descriptors: Descriptors) -> None:
    for descriptor in descriptors:
        if descriptor >= 0:
            _close(descriptor)


@numba.njit(nogil=True, cache=True)
def checksum(data: NDArray[np.uint8], row: int) -> np.uint64:
    """A sum of words, which keeps up with the memory where a CRC would not. Zeros, or another row, do not match."""
    whole, total = len(data) // 8 * 8, np.uint64(row + 1) * np.uint64(0x9E3779B97F4A7C15)
    words = data[:whole].view(np.uint64)
    for at in range(len(words)):
        total += words[at]
    for at in range(whole, len(data)):
        total += np.uint64(data[at])
    return total


@numba.njit(nogil=True, cache=True)
def pread_rows(
    descriptors: Descriptors, rows: NDArray[np.int64], chunk_rows: int, into: NDArray[np.uint8]
) -> list[int]:
    """Fill each row of `into` from its chunk's descriptor. Returns the places of those that are not whole and sound."""
    size, failed, stated = into.shape[1], [], np.zeros(1, np.uint64)
    parts = np.array([0, size, np.intp(stated.ctypes.data), 8], np.intp)  # Two `iovec`s: the row, and its checksum.
    for at, row in enumerate(rows):
        parts[0] = into[at].ctypes.data
        count = _preadv(descriptors[row // chunk_rows], parts.ctypes.data, 2, row % chunk_rows * (size + 8))
        if count != size + 8 or checksum(into[at], row) != stated[0]:
            failed.append(at)
    return failed

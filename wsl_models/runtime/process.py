"""Settings of the whole process. They are changed in wslab's own processes, and never in a program that imports it."""

import ctypes
import os
import platform
import threading

from data_prep.images import raise_pillows_limit

SPINS = 3000
_ours = threading.Event()


def claim_process() -> None:
    _ours.set()
    raise_pillows_limit()
    limit_spinning()


def limit_spinning() -> None:
    """By default an OpenMP thread spins for milliseconds, on the core that the thread it waits for could have.

    It takes effect where torch is imported later, in this process or in one that it starts.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))


def keep_freed_memory() -> None:
    """glibc hands each freed tensor back to the system, and the next one then pays a fault for every page."""
    if _ours.is_set() and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option, size in ((trim_threshold, 2**28), (mmap_threshold, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)

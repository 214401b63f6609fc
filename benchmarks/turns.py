"""Timing jobs that take minutes, on a machine whose speed drifts: they take short turns, and each is paused between."""

import contextlib
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.timing import require_success, start_wslab

TURN_SECONDS = 2
ENDLESS_LOOP = (sys.executable, "-c", "while True: pass")
OUT = "{out}"
"""In a command, a folder of the job's own."""


class Job(NamedTuple):
    commands: Sequence[Sequence[object]]
    """They start in an empty workspace."""
    checkout: Path | None = None
    busy: bool = False
    """Whether an endless loop runs beside it."""
    turn: float = 1
    """Its turns' length beside the others'. Jobs end together if these are in proportion to their times."""


@contextlib.contextmanager
def _ended_on_leaving(process: psutil.Popen) -> Iterator[psutil.Popen]:
    try:
        yield process
    finally:
        _signal([process], "kill")
        process.wait()


def _signal(processes: Sequence[psutil.Popen], action: str) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in (process, *process.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    getattr(member, action)()


def _turns(job: Job) -> Generator[float]:
    """The seconds of each. The job is paused while it waits for its next."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        output = stack.enter_context(tempfile.TemporaryFile())
        loops = [stack.enter_context(_ended_on_leaving(psutil.Popen(ENDLESS_LOOP)))] if job.busy else []
        for command in job.commands:
            words = (Path(folder, "out") if word == OUT else word for word in command)
            began = time.perf_counter()
            process = start_wslab([*words, "--workspace", Path(folder, "workspace")], output, job.checkout)
            stack.enter_context(_ended_on_leaving(process))
            while process.poll() is None:
                _signal([process, *loops], "resume")
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=TURN_SECONDS * job.turn)
                _signal([process, *loops], "suspend")
                yield time.perf_counter() - began
                began = time.perf_counter()
            require_success(process, output)


def seconds_in_turns(jobs: Sequence[Job]) -> list[float]:
    with contextlib.ExitStack() as stack:
        each = [stack.enter_context(contextlib.closing(_turns(job))) for job in jobs]
        return [sum(turns) for turns in zip(*itertools.zip_longest(*each, fillvalue=0), strict=True)]

"""Timing functions and whole commands, and printing the table."""

import contextlib
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from data_prep.parallel import core_count


class Row(NamedTuple):
    stage: str
    baseline: str
    wslab: str
    result: str
    target: str
    met: bool | None


class Cost(NamedTuple):
    seconds: float
    peak_bytes: float
    """Over all of the command's processes, with shared pages counted once where the system can tell."""


def seconds_of(*functions: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each one's median time. They take turns, so that a busy machine slows them alike, after a round to warm up."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(1 + rounds):
        for function, taken in zip(functions, times, strict=True):
            began = time.perf_counter()
            function()
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken[1:]) for taken in times]


def race(stage: str, images: int, seconds: Sequence[float], times: float, rate: float = 0) -> Row:
    """A row from the baseline's time and ours. The target is a ratio, and perhaps a rate too."""
    plain, ours = seconds
    baseline, wslab = (f"{images / t:,.{0 if images / t > 100 else 2}f} images/s" for t in (plain, ours))
    target = f"{times:g}x" + f", {rate:,} images/s" * bool(rate)
    return Row(stage, baseline, wslab, f"{plain / ours:.2f}x", target, plain / ours >= times and images / ours >= rate)


def _memory(process: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            metadata = member.memory_full_info()
            total += getattr(metadata, "pss", metadata.rss)
    return total


def start_wslab(arguments: Iterable[object], output: IO[bytes], checkout: Path | None = None) -> psutil.Popen:
    """As a user would, perhaps with another version's code."""
    command = [sys.executable, "-m", "orchestrator", *map(str, arguments)]
    return psutil.Popen(command, stdout=output, stderr=output, cwd=checkout)


def require_success(process: psutil.Popen, output: IO[bytes]) -> None:
    if process.poll():
        output.seek(0)
        raise SystemExit(f"{subprocess.list2cmdline(process.args)} failed:\n{output.read().decode(errors='replace')}")


def run_wslab(*arguments: object) -> Cost:
    peak, began = 0, time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = start_wslab(arguments, output)
        for tick in range(sys.maxsize):
            if process.poll() is not None:
                break
            peak = max(peak, _memory(process)) if tick % 50 == 0 else peak
            time.sleep(0.01)
        require_success(process, output)
    return Cost(time.perf_counter() - began, peak)


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    name = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{core_count()} cores of {name}"


def print_markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A row at a time."""
    print("|", " | ".join(header), f"|\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def print_table(hardware: str, rows: Iterable[Row]) -> None:
    print(hardware, end="\n\n")
    cells = ([*row[:-1], {True: "yes", False: "no", None: ""}[row.met]] for row in rows)
    print_markdown(("Stage", "Baseline", "wslab", "Result", "Target", "Met"), cells)

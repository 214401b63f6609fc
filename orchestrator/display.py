"""Progress and notes on standard error: bars on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

LINE_SECONDS = 10


def printable(text: str) -> str:
    """Users' names may hold escape codes, which a terminal would obey."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


@dataclass
class _Stage:
    began: float
    first: int
    shown: float
    bar: TaskID | None


class Display:
    """A reporter for a person. Use it in a `with` block."""

    def __init__(self) -> None:
        self._stages: dict[str, _Stage] = {}
        self._bars: Progress | None = None
        if sys.stderr.isatty():
            columns = TextColumn("{task.description}", markup=False), BarColumn(20), TextColumn("{task.fields[status]}")
            self._bars = Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4)

    def __enter__(self) -> Self:
        if self._bars:
            self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._bars:
            self._bars.stop()

    def note(self, text: str) -> None:
        if self._bars:
            self._bars.console.print(printable(text), markup=False, highlight=False, soft_wrap=True)
        else:
            print(printable(text), file=sys.stderr, flush=True)

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        """Curves are for MLflow."""

    def progress(self, stage: str, done: int, total: int) -> None:
        now, state = time.monotonic(), self._stages.get(stage)
        if state is None or done <= state.first:
            bar = state.bar if state else self._bars.add_task(stage, status="") if self._bars else None
            state = self._stages[stage] = _Stage(now, done, now, bar)
        elif state.shown == float("inf"):
            return
        status = f"{done:,}/{total:,} images"
        if done > state.first and now > state.began:
            rate = (done - state.first) / (now - state.began)
            seconds, word = ((total - done) / rate, "left") if done < total else (now - state.began, "in all")
            status += f", {rate:,.1f}/s, {timedelta(seconds=round(seconds))} {word}"
        if self._bars and state.bar is not None:
            self._bars.update(state.bar, completed=done, total=total, status=status)
        elif done in (state.first, total) or now - state.shown >= LINE_SECONDS:
            self.note(f"{stage}: {status}")
            state.shown = float("inf") if done == total else now

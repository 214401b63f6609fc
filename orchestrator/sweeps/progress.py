"""Following a sweep's trials: their reports go to the record, the screen and MLflow."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from data_prep.errors import Stopped, UserError
from orchestrator.runs import Run
from orchestrator.sweeps.plan import Plan
from orchestrator.sweeps.record import Trial
from orchestrator.tracking import Tracker
from orchestrator.tracking_store import patiently
from wsl_models.training.learner import TRAINING, Reporter


class Follower:
    """MLflow is written from one other thread, in order, so that neither its speed nor an outage holds up a trial."""

    def __init__(self, plan: Plan, parent_id: str, display: Reporter) -> None:
        self.plan, self.parent_id, self.display = plan, parent_id, display
        self.running: set[str] = set()
        self.children: dict[str, Tracker] = {}
        self._trials: dict[str, tuple[Trial, Run]] = {}
        self._writer, self._written = ThreadPoolExecutor(1), list[Future[None]]()

    def trial(self, name: str) -> Trial:
        return self._trials[name][0]

    def expect(self, trial: Trial, run: Run) -> None:
        self._trials[trial.run] = trial, run

    def track(self, name: str, action: Callable[[Tracker], None]) -> None:
        def write() -> None:
            if name not in self.children:
                (trial, run), tags = self._trials[name], {"mlflow.parentRunId": self.parent_id}
                opening = functools.partial(Tracker, self.plan.workspace, run, self.display, trial.title, tags)
                self.children[name] = patiently(opening, self.display.note)
            action(self.children[name])

        self._written = [done for done in self._written if not done.done() or done.exception()]
        if not (self._written and self._written[0].done()):  # After a failure, the same command sends the rest.
            self._written.append(self._writer.submit(write))

    def hear(self, name: str, kind: str, values: tuple[Any, ...]) -> None:
        trial, run = self._trials[name]
        label = f"Trial {self.plan.record.trials.index(trial) + 1}/{self.plan.total} ({trial.title})"
        if kind == "started":
            self.running.add(name)
            self.track(name, lambda child: patiently(child.start, self.display.note))
        elif kind == "metrics":
            self.track(name, lambda child: child.metrics(*values))
        elif kind == "note":
            self.display.note(values[0] if values[0].startswith("Waiting") else f"{label}: {values[0]}")
        elif kind == "progress":
            if values[0] == TRAINING or values[0].startswith("Features"):
                self.display.progress(label if values[0] == TRAINING else values[0], *values[1:])
        else:
            self.running.discard(name)
            self._end(trial, run, label, kind, values)

    def _end(self, trial: Trial, run: Run, label: str, kind: str, values: tuple[Any, ...]) -> None:
        if kind == "finished":
            trial.state, trial.select = "finished", run.scores().get("select", {}).get(self.plan.metric)
            self.track(trial.run, lambda child: None if child.finished else child.finish())
        elif kind == "failed":
            trial.state, trial.error = "failed", values[0]
            self.display.note(f"{label} failed: {trial.error}")
            self.track(trial.run, lambda child: child.end_with(UserError(trial.error)))
        else:
            if trial.state == "cut":
                self.display.note(f"{label} was cut by ASHA.")
            self.track(trial.run, lambda child: child.end_with(Stopped("Cut by ASHA" * (trial.state == "cut"))))
        self.plan.save()

    def close(self) -> None:
        for name in list(self.running):
            self.hear(name, "stopped", ())
        try:
            for written in self._written:
                written.result()
        finally:
            self._writer.shutdown(cancel_futures=True)

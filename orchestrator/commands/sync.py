"""`sync`: log the workspace's runs that MLflow lacks, and store what only MLflow knows of the others."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

from data_prep.errors import Busy
from data_prep.events import Note, Reporter
from data_prep.storage import Location
from orchestrator.runs.results import RUN_FILE
from orchestrator.runs.run import Run
from orchestrator.sweeps import record as records
from orchestrator.sweeps.record import SweepRecord
from orchestrator.sweeps.sweep import publish_table
from orchestrator.tracking.errors import translated_errors
from orchestrator.tracking.runs import UNSYNCED, MlflowRun, RunLogger, Tags, store_info
from orchestrator.tracking.store import RUN_TAG, open_for_runs, tracked_runs
from orchestrator.workspace import Workspace
from wsl_models.methods.own import UnnamedMethod


def _folders(root: Location, file: str) -> list[Location]:
    return sorted(
        (root / entry.path.split("/")[0] for entry in root.walk() if entry.path.split("/")[1:] == [file]), key=str
    )


class _Sync:
    def __init__(self, workspace: Workspace, report: Reporter) -> None:
        self.workspace, self.report, self.counts = workspace, report, Counter[str]()
        self.client, experiment = open_for_runs(workspace)
        self.known = {found.data.tags.get(RUN_TAG): found for found in tracked_runs(self.client, experiment)}

    def _one(self, folder: Location, our_id: str, log: Callable[[], MlflowRun]) -> None:
        found = self.known.get(our_id)
        if found and UNSYNCED not in found.data.tags:
            store_info(folder, found)
            self.counts["present"] += 1
            return
        try:
            with folder.lock():
                self.client.delete_tag(log().id, UNSYNCED)
        except Busy:
            self.report(Note(f"{folder.name!r} is running, and is left to its own command."))
        else:
            self.report(Note(f"Logged {folder.name!r}."))
            self.counts["logged"] += 1

    def run(self, folder: Location, name: str = "", tags: Tags | None = None) -> None:
        def log() -> MlflowRun:
            logger = RunLogger(self.workspace, run, self.report, name, {**(tags or {}), UNSYNCED: "true"})
            logger.restore()
            return logger

        try:
            run = Run.load(folder)
        except UnnamedMethod as error:
            return self.report(Note(f"{folder.name!r} is left out. {error}"))
        self._one(folder, run.id, log)

    def sweep(self, folder: Location, record: SweepRecord) -> None:
        def log() -> MlflowRun:
            publish_table(record, folder, self.workspace, parent(), self.report)
            parent().end_as_stored(finished=all(trial.over for trial in record.trials))
            return parent()

        parent = functools.cache(
            lambda: MlflowRun(self.workspace, folder, record.id, folder.name, {UNSYNCED: "true"}, record.definition)
        )
        parent_id = self.known[record.id].info.run_id if record.id in self.known else parent().id
        for trial in record.trials:
            if (self.workspace.run(trial.run) / RUN_FILE).exists():
                self.run(self.workspace.run(trial.run), trial.title, {"mlflow.parentRunId": parent_id})
        self._one(folder, record.id, log)


def sync(workspace: Workspace, report: Reporter) -> dict[str, Any]:
    with translated_errors(workspace):
        work, trials = _Sync(workspace, report), set[str]()
        for folder in _folders(workspace.root / "sweeps", records.FILE):
            work.sweep(folder, record := SweepRecord.load(folder))
            trials |= {trial.run for trial in record.trials}
        for folder in _folders(workspace.root / "runs", RUN_FILE):
            if folder.name not in trials:
                work.run(folder)
    return {"workspace": str(workspace.root), "logged": work.counts["logged"], "present": work.counts["present"]}

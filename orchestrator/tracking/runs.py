"""One MLflow run for each run, however often it resumes, with every step once."""

import contextlib
import functools
import json
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from data_prep.errors import UserError
from data_prep.events import Event, Metrics, Reporter, silent
from data_prep.serialization import read_json
from data_prep.storage import Location
from data_prep.storage.partial import temporary_folder
from orchestrator.runs.run import Run
from orchestrator.tracking.address import link, without_secrets
from orchestrator.tracking.errors import retry
from orchestrator.tracking.store import RUN_TAG, open_store
from orchestrator.tracking.version import code_version
from orchestrator.workspace import Workspace
from wsl_models.metrics.scores import figures_in

FLUSH_SECONDS = 3
UNSYNCED = "wslab.unsynced"
"""A tag on a run that `sync` is logging. If that is interrupted, the next `sync` completes it."""
INFO_FILE = "mlflow.json"
"""In a run's or a sweep's folder: what only MLflow would know, so that the loss of its database loses nothing."""
_OF_ONE_STORE = ("mlflow.parentRunId", "mlflow.loggedArtifacts", "mlflow.log-model.history", "wslab.folder", UNSYNCED)
Tags = Mapping[str, str]


def store_info(folder: Location, found: Any) -> None:
    info = {key: getattr(found.info, key) for key in ("run_name", "status", "start_time", "end_time")}
    tags = {key: value for key, value in found.data.tags.items() if key not in _OF_ONE_STORE}
    (folder / INFO_FILE).write(json.dumps(info | {"tags": tags}, indent=1).encode())


def _stored_info(folder: Location, our_id: str) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        if (info := json.loads((folder / INFO_FILE).read()))["tags"][RUN_TAG] == our_id:
            return dict(info)
    return {}


class MlflowRun:
    """The MLflow run that stands for one of our ids."""

    def __init__(
        self, workspace: Workspace, folder: Location, our_id: str, name: str, tags: Tags, params: Mapping[str, Any]
    ) -> None:
        from mlflow.entities import Param

        self.folder, self._stored = folder, _stored_info(folder, our_id)
        self.client, self.experiment = open_store(workspace)
        tags = {RUN_TAG: our_id, "wslab.folder": str(folder), **self._stored.get("tags", {}), **tags}
        began, name = self._stored.get("start_time"), self._stored.get("run_name", name)
        found = self.client.search_runs([self.experiment], f"tags.`{RUN_TAG}` = '{our_id}'", max_results=1)
        self.found = found[0] if found else self.client.create_run(self.experiment, began, tags, name)
        self.id: str = self.found.info.run_id
        if new := [Param(key, str(value)) for key, value in params.items() if key not in self.found.data.params]:
            self.client.log_batch(self.id, params=new)
        self.finished: bool = self.found.info.status == "FINISHED"
        self.link = link(workspace, self.experiment, self.id)

    def start(self) -> None:
        self.client.update_run(self.id, "RUNNING")
        self.finished = False
        self.set_tags({key: value for key, value in code_version().items() if key not in self.found.data.tags})

    def set_tags(self, tags: Tags) -> None:
        from mlflow.entities import RunTag

        self.client.log_batch(self.id, tags=[RunTag(key, value) for key, value in tags.items()])
        store_info(self.folder, self.client.get_run(self.id))

    def end(self, status: str, when: int | None = None) -> None:
        self.client.set_terminated(self.id, status, when)
        store_info(self.folder, self.client.get_run(self.id))

    def end_as_stored(self, finished: bool) -> None:
        """A run that was going on when its cluster went counts as killed."""
        status = "FINISHED" if finished else "FAILED" if self._stored.get("status") == "FAILED" else "KILLED"
        self.end(status, self._stored.get("end_time") if status == self._stored.get("status") else None)

    def end_with(self, error: BaseException) -> None:
        """One try only: the first failure is the one to show."""
        with contextlib.suppress(Exception):
            self.client.set_tag(self.id, "wslab.ended", without_secrets(str(error) or "Stopped")[:1000])
            self.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")


class RunLogger(MlflowRun):
    """A reporter that sends metrics to MLflow from a thread, so that an outage holds nothing up."""

    def __init__(
        self, workspace: Workspace, run: Run, report: Reporter, name: str = "", tags: Tags | None = None
    ) -> None:
        from mlflow.entities import Dataset, DatasetInput

        spec, self.run, self.report = run.spec, run, report
        tags = {"backbone.revision": spec.backbone.revision, **(tags or {})}
        params = spec.config.identity() | {"recipe": run.recipe, "data": run.dataset, "digest": spec.dataset_digest}
        super().__init__(workspace, run.folder, run.id, name or run.folder.name, tags, params)
        dataset = Dataset(Path(run.dataset).name, spec.dataset_digest, "local", json.dumps({"uri": run.dataset}))
        if not self.finished:
            self.client.log_inputs(self.id, [DatasetInput(dataset)])
        self._pending: list[Any] = []
        self._sending, self._over = threading.Lock(), threading.Event()

    @functools.cached_property
    def _known(self) -> set[tuple[str, int]]:
        """A resumed run reports its steps again, and MLflow would keep both values."""
        keys = self.found.data.metrics
        return {(key, point.step) for key in keys for point in self.client.get_metric_history(self.id, key)}

    def start(self) -> None:
        super().start()
        retry(lambda: self._known, self.report)  # Now, so that no step waits for MLflow.
        retry(self._log_spec, self.report, seconds=0)  # Shows now if artifacts cannot be stored.
        threading.Thread(target=self._send_often, daemon=True).start()

    def _log_spec(self) -> None:
        self.client.log_dict(self.id, self.run.spec.metadata(), "model.json")

    def __call__(self, event: Event) -> None:
        if isinstance(event, Metrics):
            self._log(event.step, event.values)
        else:
            self.report(event)

    def _log(self, step: int, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now, new = int(time.time() * 1000), [key for key in values if (key, step) not in self._known]
        self._known.update((key, step) for key in new)
        self._pending.extend(Metric(key, values[key], now, step) for key in new)

    def _send_often(self) -> None:
        while not self._over.wait(FLUSH_SECONDS):
            with contextlib.suppress(Exception):  # What is pending is sent again later.
                self._send()

    def _send(self) -> None:
        with self._sending:
            while batch := self._pending[:1000]:
                self.client.log_batch(self.id, metrics=batch)
                del self._pending[: len(batch)]

    def restore(self) -> None:
        """Log all that the run's folder has, however far the run came."""
        files = self.run.files
        ended = self._stored.get("status", "FINISHED") == "FINISHED" or files.scores.exists()
        if ended and files.model.exists():
            return self.finish(as_stored=True)
        curves = files.checkpoint.metadata().get("curves", ()) if files.checkpoint.exists() else ()
        for point in read_json(files.curves) if files.curves.exists() else curves:
            self._log(*point)
        self._send()
        self._log_spec()
        self.end_as_stored(finished=False)

    def finish(self, as_stored: bool = False) -> None:
        """Log whatever MLflow lacks of the curves, then the scores, pictures and model."""
        self._over.set()
        scores, files = self.run.scores(), self.run.files
        for point in read_json(files.curves) if files.curves.exists() else ():
            self._log(*point)
        select = {f"final_select/{name}": value for name, value in scores.get("select", {}).items()}
        self._log(files.model.metadata()["step"], figures_in(scores) | scores.get("cost", {}) | select)
        with temporary_folder() as folder:
            Path(folder, "pictures").mkdir()
            for entry in files.pictures.walk(lambda name: name.startswith(".")):
                Path(folder, "pictures", entry.path).write_bytes((files.pictures / entry.path).read())
            Path(folder, "scores.json").write_text(json.dumps(scores))
            Path(folder, "model.json").write_text(json.dumps(files.model.metadata(), indent=1))
            retry(lambda: self._send_results(scores, str(folder)), self.report)
        retry(lambda: self.end_as_stored(finished=True) if as_stored else self.end("FINISHED"), self.report)

    def _send_results(self, scores: dict[str, Any], folder: str) -> None:
        from orchestrator.mlflow_model import log_model

        self._send()
        for key, value in self.run.files.model.metadata().get("used", {}).items():
            self.client.set_tag(self.id, f"wslab.used.{key}", value)
        if (per_class := scores.get("per_class")) and not any(
            found.path == "per_class.json" for found in self.client.list_artifacts(self.id)
        ):
            self.client.log_table(self.id, {k: [row[k] for row in per_class] for k in per_class[0]}, "per_class.json")
        self.client.log_artifacts(self.id, folder)
        log_model(self.client, self.experiment, self.id, self.run.files.model)

    def end_with(self, error: BaseException) -> None:
        self._over.set()
        with contextlib.suppress(UserError):
            retry(self._send, silent, seconds=0)
        super().end_with(error)

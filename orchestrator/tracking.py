"""One MLflow run for each run, however often it resumes, with every step once."""

import contextlib
import json
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from data_prep.errors import UserError
from orchestrator.runs import Run
from orchestrator.tracking_store import link, open_store, patiently, without_secrets
from orchestrator.version import code_version
from orchestrator.workspace import Workspace
from wsl_models.metrics.scores import figures_in
from wsl_models.training.learner import Reporter

FLUSH_SECONDS = 3
RUN_TAG = "wslab.run"
Tags = Mapping[str, str]


class Tracked:
    """The MLflow run that stands for one of our ids."""

    def __init__(self, workspace: Workspace, our_id: str, name: str, tags: Tags, params: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        self.client, self.experiment = open_store(workspace)
        found = self.client.search_runs([self.experiment], f"tags.`{RUN_TAG}` = '{our_id}'", max_results=1)
        all_tags = {RUN_TAG: our_id, **tags} | code_version()
        self.found = found[0] if found else self.client.create_run(self.experiment, tags=all_tags, run_name=name)
        self.id: str = self.found.info.run_id
        self.finished: bool = self.found.info.status == "FINISHED"
        self.link = link(workspace, self.experiment, self.id)
        if new := [Param(key, str(value)) for key, value in params.items() if key not in self.found.data.params]:
            self.client.log_batch(self.id, params=new)

    def start(self) -> None:
        self.client.update_run(self.id, "RUNNING")
        self.finished = False

    def end_with(self, error: BaseException) -> None:
        """One try only: the first failure is the one to show."""
        with contextlib.suppress(Exception):
            stopped = isinstance(error, KeyboardInterrupt)
            self.client.set_terminated(self.id, "KILLED" if stopped else "FAILED")
            self.client.set_tag(self.id, "wslab.ended", without_secrets(str(error) or "Stopped")[:1000])


class Tracker(Tracked):
    """A reporter that sends metrics to MLflow from a thread, so that an outage holds nothing up."""

    def __init__(
        self, workspace: Workspace, run: Run, display: Reporter, name: str = "", tags: Tags | None = None
    ) -> None:
        from mlflow.entities import Dataset, DatasetInput

        card, self.run, self.progress, self.note = run.card, run, display.progress, display.note
        tags = {"wslab.folder": str(run.folder), "backbone.revision": card.backbone.revision, **(tags or {})}
        params = card.config.identity() | {"recipe": run.recipe, "data": run.dataset, "digest": card.dataset_digest}
        super().__init__(workspace, run.id, name or run.folder.name, tags, params)
        dataset = Dataset(Path(run.dataset).name, card.dataset_digest, "local", json.dumps({"uri": run.dataset}))
        if not self.finished:
            self.client.log_inputs(self.id, [DatasetInput(dataset)])
        # A resumed run reports its steps again, and MLflow would keep both values.
        keys = () if self.finished else self.found.data.metrics
        self._known = {(key, point.step) for key in keys for point in self.client.get_metric_history(self.id, key)}
        self._pending: list[Any] = []
        self._sending, self._over = threading.Lock(), threading.Event()

    def start(self) -> None:
        super().start()
        threading.Thread(target=self._send_often, daemon=True).start()

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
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

    def finish(self) -> None:
        """Log whatever MLflow lacks of the curves, then the scores, pictures and model."""
        self._over.set()
        scores, files = self.run.scores(), self.run.files
        for point in json.loads(files.curves.read()) if files.curves.exists() else ():
            self.metrics(*point)
        select = {f"final_select/{name}": value for name, value in scores.get("select", {}).items()}
        self.metrics(files.model.facts()["step"], figures_in(scores) | scores.get("cost", {}) | select)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "pictures").mkdir()
            for entry in files.pictures.walk():
                Path(folder, "pictures", entry.path).write_bytes((files.pictures / entry.path).read())
            Path(folder, "scores.json").write_text(json.dumps(scores))
            Path(folder, "model.json").write_text(json.dumps(files.model.facts(), indent=1))
            patiently(lambda: self._send_results(scores, folder), self.note)

    def _send_results(self, scores: dict[str, Any], folder: str) -> None:
        from orchestrator.mlflow_model import log_model

        self._send()
        if (per_class := scores.get("per_class")) and not any(
            found.path == "per_class.json" for found in self.client.list_artifacts(self.id)
        ):
            self.client.log_table(self.id, {k: [row[k] for row in per_class] for k in per_class[0]}, "per_class.json")
        self.client.log_artifacts(self.id, folder)
        log_model(self.client, self.experiment, self.id, self.run.files.model)
        self.client.set_terminated(self.id, "FINISHED")

    def end_with(self, error: BaseException) -> None:
        self._over.set()
        with contextlib.suppress(UserError):
            patiently(self._send, lambda text: None, seconds=0)
        super().end_with(error)

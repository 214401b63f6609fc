"""One MLflow run for each run, however often it resumes."""

import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.runs import Run
from orchestrator.tracking_store import open_store, without_secrets
from orchestrator.version import code_version
from orchestrator.workspace import Workspace
from wsl_models.metrics.scores import figures_in
from wsl_models.training.learner import Reporter

FLUSH_SECONDS = 5
RUN_TAG = "wslab.run"


class Tracker:
    """A reporter that sends metrics to MLflow, and passes the rest on."""

    def __init__(self, workspace: Workspace, run: Run, display: Reporter) -> None:
        self.run, self.display = run, display
        self.progress, self.note = display.progress, display.note
        self.client, experiment = open_store(workspace)
        found = self.client.search_runs([experiment], f"tags.`{RUN_TAG}` = '{run.id}'", max_results=1)
        tracked = found[0] if found else self._create(experiment)
        self.id: str = tracked.info.run_id
        self.finished: bool = tracked.info.status == "FINISHED"
        # A resumed run repeats the steps since its checkpoint, and MLflow would keep both values.
        self._logged = {
            key: max(point.step for point in self.client.get_metric_history(self.id, key))
            for key in tracked.data.metrics
        }
        self._pending: list[Any] = []
        self._flushed = time.monotonic()

    def _create(self, experiment: str) -> Any:
        from mlflow.entities import Dataset, DatasetInput, Param

        run, card = self.run, self.run.card
        tags = {RUN_TAG: run.id, "wslab.folder": str(run.folder), "backbone.revision": card.backbone.revision}
        tracked = self.client.create_run(experiment, tags=tags | code_version(), run_name=run.folder.name)
        params = card.config.identity() | {"recipe": run.recipe, "data": run.dataset, "digest": card.dataset_digest}
        self.client.log_batch(tracked.info.run_id, params=[Param(key, str(value)) for key, value in params.items()])
        dataset = Dataset(Path(run.dataset).name, card.dataset_digest, "local", json.dumps({"uri": run.dataset}))
        self.client.log_inputs(tracked.info.run_id, [DatasetInput(dataset)])
        return tracked

    def start(self, placement: str) -> None:
        self.client.update_run(self.id, "RUNNING")
        self.client.set_tag(self.id, "wslab.placement", placement)

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._pending += [
            Metric(key, value, now, step) for key, value in values.items() if step > self._logged.get(key, -1)
        ]
        if time.monotonic() - self._flushed > FLUSH_SECONDS:
            try:
                self._flush()
            except Exception as error:  # Training is worth more than its curves, which are sent again later.
                self.note(f"MLflow did not take the latest metrics: {without_secrets(str(error))[:200]}")
            self._flushed = time.monotonic()

    def _flush(self) -> None:
        while self._pending:
            self.client.log_batch(self.id, metrics=self._pending[:1000])
            del self._pending[:1000]

    def finish(self) -> None:
        """Log the final scores, pictures and model description."""
        scores, files = self.run.scores(), self.run.files
        self.metrics(files.model.facts()["step"], figures_in(scores) | scores.get("cost", {}))
        if per_class := scores.get("per_class"):
            self.client.log_table(
                self.id, {key: [row[key] for row in per_class] for key in per_class[0]}, "per_class.json"
            )
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "pictures").mkdir()
            for entry in files.pictures.walk():
                Path(folder, "pictures", entry.path).write_bytes((files.pictures / entry.path).read())
            Path(folder, "scores.json").write_text(json.dumps(scores))
            Path(folder, "model.json").write_text(json.dumps(files.model.facts(), indent=1))
            self.client.log_artifacts(self.id, folder)
        self.end("FINISHED")

    def end(self, status: str) -> None:
        self._flush()
        self.client.set_terminated(self.id, status)

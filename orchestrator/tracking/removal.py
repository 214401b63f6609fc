"""Deleting our runs in MLflow."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

from data_prep.errors import UserError
from data_prep.storage import locate
from orchestrator.tracking.errors import translated_errors
from orchestrator.tracking.store import RUN_TAG, open_store, tracked_runs
from orchestrator.workspace import Workspace


class TrackedRuns:
    """Making one refuses a run whose model is registered."""

    def __init__(self, workspace: Workspace, our_ids: Collection[str]) -> None:
        self.workspace, self.found = workspace, defaultdict[str, list[Any]](list)
        if not our_ids:
            return
        with translated_errors(workspace):
            self.client, self.experiment = open_store(workspace)
            for run in tracked_runs(self.client, self.experiment, min(our_ids) if len(our_ids) == 1 else None):
                if (our_id := run.data.tags.get(RUN_TAG)) in our_ids:
                    self.found[our_id].append(run)
            names = {run.info.run_id: run.info.run_name for runs in self.found.values() for run in runs}
            for version in self.client.search_model_versions():
                if version.run_id in names:
                    registered = f"{version.name!r} in MLflow's registry"
                    raise UserError(
                        f"The run {names[version.run_id]!r} is still needed by {registered}. Delete that first."
                    )

    def _free(self, address: str) -> None:
        """MLflow would keep the files until its own collection. A server's are left to that."""
        ours = self.workspace.tracking / "artifacts"
        if (
            address.startswith("file:")
            and ours in (folder := Path(url2pathname(address, require_scheme=True)).parent).parents
        ):
            locate(folder).delete()

    def delete(self, our_id: str) -> None:
        with translated_errors(self.workspace):
            for run in self.found.pop(our_id, ()):
                for model in self.client.search_logged_models(
                    [self.experiment], f"source_run_id = '{run.info.run_id}'"
                ):
                    self._free(model.artifact_location)
                    self.client.delete_logged_model(model.model_id)
                self._free(run.info.artifact_uri)
                if run.info.lifecycle_stage == "active":
                    self.client.delete_run(run.info.run_id)

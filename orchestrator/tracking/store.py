"""Opening MLflow's store, and trying whether it can take our runs."""

import logging
import os
from collections.abc import Iterator
from typing import Any

from filelock import FileLock

from data_prep.storage import locate
from orchestrator.tracking import database
from orchestrator.tracking.address import experiment_name, is_server, tracking_uri
from orchestrator.tracking.errors import translated_errors
from orchestrator.workspace import Workspace, mark

RUN_TAG = "wslab.run"
"""Has our own id for a run or a sweep."""


def _was_ours(address: str) -> bool:
    return address.startswith("file:") and address.endswith("/mlflow/artifacts")


def open_store(workspace: Workspace) -> tuple[Any, str]:
    """A client and the experiment's id. Two processes that create a SQLite store at once ruin it, hence the lock."""
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    folder, uri = workspace.tracking, tracking_uri(workspace)
    mark(locate(folder))
    file, artifacts = folder / database.FILE, None if is_server(uri) else (folder / "artifacts").as_uri()
    with translated_errors(workspace), FileLock(folder / "store.lock"):
        if is_own := uri == f"sqlite:///{file}":
            database.prepare(file)
        client = mlflow.MlflowClient(uri)
        if (experiment := client.get_experiment_by_name(experiment_name())) is None:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return client, client.create_experiment(experiment_name(), artifacts, tags)
        if is_own and artifacts and artifacts != (old := experiment.artifact_location) and _was_ours(old):
            database.follow_move(file, old, artifacts)
        if experiment.lifecycle_stage != "active":
            client.restore_experiment(experiment.experiment_id)
        return client, experiment.experiment_id


def tracked_runs(client: Any, experiment: str, our_id: str | None = None) -> Iterator[Any]:
    """All, or those of one id. Those that were deleted in MLflow too."""
    from mlflow.entities import ViewType

    token, query = None, f"tags.`{RUN_TAG}` = '{our_id}'" if our_id and our_id.isalnum() else ""
    while True:
        yield from (page := client.search_runs([experiment], query, ViewType.ALL, page_token=token))
        if not (token := page.token):
            return


def open_for_runs(workspace: Workspace) -> tuple[Any, str]:
    """The same, having tried on a server what a run needs only at its end, and the right to write."""
    client, experiment = open_store(workspace)
    if is_server(tracking_uri(workspace)):
        with translated_errors(workspace):
            client.search_logged_models([experiment], max_results=1)
            client.set_experiment_tag(experiment, "wslab", "true")
    return client, experiment

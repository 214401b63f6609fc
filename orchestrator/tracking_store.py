"""Where MLflow keeps its runs, and its web UI."""

import logging
import os
import re
import subprocess
import sys
import time
import webbrowser
from collections.abc import Callable
from typing import Any

import psutil
from filelock import FileLock

from data_prep.errors import UserError
from data_prep.storage import MARKER
from orchestrator.cluster import LOOPBACK, end_tree, is_listening
from orchestrator.workspace import Workspace

EXPERIMENT = "wslab"
VARIABLE = "MLFLOW_TRACKING_URI"


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get(VARIABLE) or f"sqlite:///{workspace.tracking / 'mlflow.db'}"


def without_secrets(text: str) -> str:
    return re.sub(r"\?\S+", "", re.sub(r"://\S*@", "://", text))


def open_store(workspace: Workspace) -> tuple[Any, str]:
    """A client and the experiment's id. Two processes that create a SQLite store at once ruin it, hence the lock."""
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    folder, uri = workspace.tracking, tracking_uri(workspace)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()
    (folder / ".gitignore").write_text("*\n")
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
    try:
        with FileLock(folder / "store.lock"):
            client = mlflow.MlflowClient(uri)
            if (experiment := client.get_experiment_by_name(name)) is None:
                artifacts = None if uri.startswith("http") else (folder / "artifacts").as_uri()
                tags = {"mlflow.experimentKind": "custom_model_development"}
                return client, client.create_experiment(name, artifacts, tags)
            if experiment.lifecycle_stage != "active":
                client.restore_experiment(experiment.experiment_id)
            return client, experiment.experiment_id
    except mlflow.exceptions.MlflowException as error:
        raise UserError(
            f"Cannot use MLflow at {without_secrets(uri)} ({error.error_code}). Check {VARIABLE}, or unset it."
        ) from None


def serve_ui(workspace: Workspace, port: int, browser: bool, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. A tracking server has its own UI, which is only opened."""
    uri = tracking_uri(workspace)
    remote = uri.startswith("http")
    if not remote and is_listening(port):
        raise UserError(f"Port {port} is in use. Choose another with --port.")
    _, experiment = open_store(workspace)

    def show(server: str) -> None:
        announce(url := f"{server}/#/experiments/{experiment}/runs?workflowType=machine_learning")
        if browser:
            webbrowser.open(url)

    if remote:
        return show(without_secrets(uri).rstrip("/"))
    command = [sys.executable, "-m", "mlflow", "server", f"--host={LOOPBACK}", f"--port={port}", "--workers=1"]
    settings = dict.fromkeys(("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY"), "false")
    settings["MLFLOW_BACKEND_STORE_URI"] = uri  # Not an argument, which other users could read.
    log = workspace.tracking / "ui.log"
    with log.open("wb") as output:
        server = psutil.Popen(
            command, env=os.environ | settings, cwd=workspace.tracking, stdout=output, stderr=subprocess.STDOUT
        )
    try:
        while server.poll() is None and not is_listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            show(f"http://{LOOPBACK}:{port}")
        if server.wait():
            raise UserError(f"The MLflow server stopped. Its output is in {log}.")
    finally:
        if server.poll() is None:
            end_tree(server)

"""Where MLflow keeps its runs, and its web UI."""

import logging
import os
import re
import subprocess
import sys
import time
import webbrowser
from collections.abc import Callable
from typing import Any, TypeVar

import psutil
from filelock import FileLock

from data_prep.errors import UserError
from data_prep.storage import locate
from orchestrator.cluster import LOOPBACK, end_tree, is_listening
from orchestrator.workspace import Workspace, mark

EXPERIMENT = "wslab"
VARIABLE = "MLFLOW_TRACKING_URI"
UI_PORT = 5001
OUTAGE_SECONDS = 180
PASSING_FAULTS = "connect|timed out|timeout|max retries|error code (429|5)|temporarily|database is locked"
Value = TypeVar("Value")


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get(VARIABLE) or f"sqlite:///{workspace.tracking / 'mlflow.db'}"


def without_secrets(text: str) -> str:
    return re.sub(r"\?\S+", "", re.sub(r"://\S*@", "://", text))


def link(workspace: Workspace, experiment: str, run: str) -> str:
    """A run's page: on the server, or where `wslab ui` serves it."""
    uri = tracking_uri(workspace)
    server = without_secrets(uri).rstrip("/") if uri.startswith("http") else f"http://{LOOPBACK}:{UI_PORT}"
    return f"{server}/#/experiments/{experiment}/runs/{run}"


def patiently(call: Callable[[], Value], note: Callable[[str], None], seconds: float = OUTAGE_SECONDS) -> Value:
    """Repeat a call that can safely be repeated, while the server is away."""
    from mlflow.exceptions import MlflowException

    deadline, noted = time.monotonic() + seconds, False
    while True:
        try:
            return call()
        except (MlflowException, OSError) as error:
            cause = without_secrets(str(error))
            if re.search("disk is full|No space left", cause):
                raise UserError(
                    "The disk that holds MLflow's store is full. Free some space, and repeat the command."
                ) from None
            if not re.search(PASSING_FAULTS, cause, re.IGNORECASE) or time.monotonic() > deadline:
                raise UserError(
                    f"MLflow did not take the run ({cause.splitlines()[0][:200]}). Nothing is lost: "
                    "check the server and its credentials, and repeat the command."
                ) from None
            if not noted:
                note("MLflow does not answer. Trying again.")
            noted = True
            time.sleep(1)


def open_store(workspace: Workspace) -> tuple[Any, str]:
    """A client and the experiment's id. Two processes that create a SQLite store at once ruin it, hence the lock."""
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    folder, uri = workspace.tracking, tracking_uri(workspace)
    mark(locate(folder))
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
        refused = error.get_http_status_code() in (401, 403) or re.search("error code 40[13]", str(error))
        cause = "it refused the credentials" if refused else error.error_code
        mend = "MLFLOW_TRACKING_USERNAME and _PASSWORD, or _TOKEN" if refused else f"the server and {VARIABLE}"
        raise UserError(f"Cannot use MLflow at {without_secrets(uri)}: {cause}. Check {mend}.") from None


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

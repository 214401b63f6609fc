"""Where MLflow keeps our runs, and how to show that."""

import os
import re

from data_prep.storage import Location, locate
from orchestrator.compute.cluster import LOOPBACK
from orchestrator.tracking import database
from orchestrator.workspace import Workspace

EXPERIMENT = "wslab"
VARIABLE = "MLFLOW_TRACKING_URI"
UI_PORT = 5001


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get(VARIABLE) or f"sqlite:///{workspace.tracking / database.FILE}"


def is_server(uri: str) -> bool:
    """Of our own, Databricks' or SageMaker's. It keeps the artifacts too, and has its own UI."""
    return bool(re.match(r"https?://|databricks($|[-:])|arn:", uri, re.IGNORECASE))


def local_store(uri: str) -> Location | None:
    """The file or folder, unless the store is a server or a database on the network."""
    if is_server(uri) or ("://" in uri and not uri.startswith(("sqlite:", "file:"))):
        return None
    return locate(re.sub(r"^(sqlite:///|file:(//)?)", "", uri))


def without_secrets(text: str) -> str:
    return re.sub(r"\?\S+", "", re.sub(r"://\S*@", "://", text))


def link(workspace: Workspace, experiment: str, run: str) -> str:
    """A run's page: on the server, or where `wslab ui` serves it."""
    uri = tracking_uri(workspace)
    if is_server(uri) and not uri.startswith("http"):
        return f"runs:/{run}"
    server = without_secrets(uri).rstrip("/") if uri.startswith("http") else f"http://{LOOPBACK}:{UI_PORT}"
    return f"{server}/#/experiments/{experiment}/runs/{run}"


def experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT

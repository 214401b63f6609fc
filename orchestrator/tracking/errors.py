"""MLflow's failures: which to wait out, and what to tell the user of the rest."""

import contextlib
import errno
import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from typing import Any

from data_prep.errors import UserError
from data_prep.events import Note, Reporter
from orchestrator.tracking import database
from orchestrator.tracking.address import (
    VARIABLE,
    experiment_name,
    is_server,
    local_store,
    tracking_uri,
    without_secrets,
)
from orchestrator.workspace import Workspace

OUTAGE_SECONDS = 180
BUSY_STATUSES = (429, 502, 503, 504)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _is_disk_full(error: BaseException) -> bool:
    codes = [(getattr(cause, "errno", 0), getattr(cause, "sqlite_errorcode", 0)) for cause in _causes(error)]
    return any(system == errno.ENOSPC or database == sqlite3.SQLITE_FULL for system, database in codes)


def _is_transient(error: Any) -> bool:
    """MLflow wraps what went wrong below it. A locked database has the status 503."""
    from requests import exceptions as http

    away = ConnectionError, TimeoutError, http.ConnectionError, http.Timeout, http.RetryError, http.ChunkedEncodingError
    status = getattr(error, "get_http_status_code", int)() or getattr(getattr(error, "response", 0), "status_code", 0)
    return status in BUSY_STATUSES or any(isinstance(cause, away) for cause in _causes(error))


def retry[Value](call: Callable[[], Value], report: Reporter, seconds: float = OUTAGE_SECONDS) -> Value:
    """Repeat a call that can safely be repeated, while the server is away."""
    from mlflow.exceptions import MlflowException

    deadline, noted = time.monotonic() + seconds, False
    while True:
        try:
            return call()
        except (MlflowException, OSError) as error:
            if any(map(database.is_damage, _causes(error))):
                raise
            if _is_disk_full(error):
                raise UserError(
                    "The disk that holds MLflow's store is full. Free some space, and repeat the command."
                ) from None
            if not _is_transient(error) or time.monotonic() > deadline:
                raise UserError(
                    f"MLflow did not take the run ({without_secrets(str(error)).splitlines()[0][:200]}). "
                    "Nothing is lost: check the server and its credentials, and repeat the command."
                ) from None
            if not noted:
                report(Note("MLflow does not answer. Trying again."))
            noted = True
            time.sleep(1)


@contextlib.contextmanager
def translated_errors(workspace: Workspace) -> Iterator[None]:
    """MLflow's errors, in the user's terms."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except Exception as error:
        if any(map(database.is_damage, _causes(error))):
            mend = "Move it away, and `wslab sync` logs its runs again"
            raise UserError(f"MLflow's store {local_store(tracking_uri(workspace))} is damaged. {mend}.") from None
        if not isinstance(error, MlflowException):
            raise
        uri, stated = tracking_uri(workspace), re.search(r"error code (\d+)", str(error))
        status = int(stated[1]) if stated else error.get_http_status_code()
        if status == 401:
            cause = "it refused the credentials. Check MLFLOW_TRACKING_USERNAME and _PASSWORD, or _TOKEN"
        elif status == 403:
            cause = (
                f"these credentials may not write to the experiment {experiment_name()!r}. "
                "Set MLFLOW_EXPERIMENT_NAME to one of your own, or have its owner grant you EDIT"
            )
        elif status in (404, 405) and "logged-models" in str(error):
            cause = "it cannot log models, which came with MLflow 3. Upgrade the server"
        elif uri.startswith("arn:") and "unsupported URI" in str(error):
            cause = "SageMaker's addresses need a plugin. Install sagemaker-mlflow"
        elif is_server(uri) and not uri.startswith("http"):
            cause = f"{without_secrets(str(error)).splitlines()[0][:200]}. Check {VARIABLE} and MLFLOW_EXPERIMENT_NAME"
        elif _is_transient(error):
            cause = f"it does not answer. Check the server and {VARIABLE}"
        else:
            cause = f"{error.error_code}. Check the server and {VARIABLE}"
        raise UserError(f"Cannot use MLflow at {without_secrets(uri)}: {cause}.") from None

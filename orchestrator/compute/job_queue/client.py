"""Submitting, listing and stopping jobs, through Ray's dashboard. Ray does the queueing."""

import contextlib
import ipaddress
import logging
import os
import shlex
import shutil
import sys
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from data_prep.errors import UserError
from data_prep.events import Note, Reporter
from data_prep.parallel import thread_map
from data_prep.storage.partial import temporary_folder
from orchestrator import workspace
from orchestrator.compute.cluster import running_head
from orchestrator.compute.job_queue.status import fetch_status
from orchestrator.compute.placement import Capacity, Request
from orchestrator.compute.ray_session import prepare_for, require_listening
from orchestrator.tracking.address import without_secrets
from orchestrator.tracking.version import PACKAGES
from wsl_models.methods import own

FORWARDED = (
    workspace.VARIABLE,
    "WSLAB_FEATURE_CACHE_GB",
    "MLFLOW_TRACKING_URI",
    "MLFLOW_EXPERIMENT_NAME",
    "AWS_ENDPOINT_URL",
    "AWS_DEFAULT_REGION",
)
"""Anyone who can list jobs can read these, so none may hold a secret. Credentials are the cluster's own."""
STOP_SECONDS = 90
LISTED = 50


def jobs_address(given: str | None = None) -> str | None:
    head = running_head()
    from_environment = os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS")
    return given or from_environment or (head.dashboard if head else None)


class JobQueue:
    def __init__(self, address: str | None = None) -> None:
        if (address := jobs_address(address)) is None:
            raise UserError("There is no cluster. Run `wslab cluster up`, or give its dashboard's --address.")
        self.shown = without_secrets(address)
        require_listening(self.shown, "--address or RAY_API_SERVER_ADDRESS")
        prepare_for(address)
        os.environ.pop("RAY_ADDRESS", None)  # Ray would prefer these to the address that it is given.
        os.environ.pop("RAY_API_SERVER_ADDRESS", None)
        from ray.job_submission import JobSubmissionClient

        for name in ("ray", "ray.dashboard.modules.dashboard_sdk"):
            logging.getLogger(name).setLevel(logging.ERROR)
        with self._answering():
            self.client = JobSubmissionClient(address)

    @contextlib.contextmanager
    def _answering(self) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise UserError(f"{self.shown} refused the Ray token. Put the cluster's in ~/.ray/auth_token.") from None
        except (ConnectionError, RuntimeError) as error:
            if "status code 404" in str(error):
                raise UserError("There is no such job. `wslab jobs` lists them.") from None
            cause = without_secrets(str(error)).strip().splitlines()[-1][:200]
            raise UserError(f"Cannot use Ray's jobs at {self.shown} ({cause}). Check the address and token.") from None

    def nodes(self) -> list[Any]:
        from ray.util.state import list_nodes

        with self._answering():
            return list(list_nodes(self.client.get_address(), [("state", "=", "ALIVE")], limit=10_000, detail=True))

    def submit(self, arguments: Sequence[str], title: str, requests: Sequence[Request], report: Reporter) -> str:
        """On this machine's own cluster a job runs in the current folder, so that relative paths mean the same."""
        nodes = self.nodes()
        for request in requests:
            request.place(Capacity.of((node.resources_total, node.labels) for node in nodes))
        settings = {name: os.environ[name] for name in FORWARDED if os.environ.get(name)}
        for name in [name for name, value in settings.items() if without_secrets(value) != value]:
            report(Note(f"{name} may hold a secret, so the job uses the cluster's own value."))
            del settings[name]
        if (head := running_head()) and head.dashboard == self.client.get_address():
            settings.setdefault(workspace.VARIABLE, workspace.DEFAULT)
        here = any(node.is_head_node and _is_ours(node.node_ip) for node in nodes)
        start = f"cd {shlex.quote(os.getcwd())} && exec {shlex.quote(sys.executable)}" if here else "exec python"
        command, name = f"{start} -P -m orchestrator {shlex.join(arguments)}", f"wslab-{uuid.uuid4().hex[:8]}"
        settings["RAY_JOB_STOP_WAIT_TIME_S"] = str(STOP_SECONDS)
        methods, naming = own.in_use()
        with temporary_folder() as scratch, self._answering():
            packages = [*PACKAGES, *(_as_package(Path(module), scratch) for module in methods)]
            code = {"py_modules": packages, "excludes": ["__pycache__"], "env_vars": settings | naming}
            self.client.submit_job(entrypoint=command, submission_id=name, runtime_env=code, metadata={"wslab": title})
        return name

    def describe(self, job: Any) -> dict[str, Any]:
        status, state = fetch_status(self.client, job), job.status.value.lower()
        waiting = {"pending": "Ray to start it.", "running": status.waiting_for}.get(state)
        ended = {"failed": (job.message or "").strip().rpartition("\n")[2], "succeeded": None}
        return {
            "id": job.submission_id,
            "job": (job.metadata or {}).get("wslab", job.entrypoint),
            "run": status.run,
            "seconds": job.start_time and round((job.end_time or 1000 * time.time()) - job.start_time) // 1000,
            "state": "waiting" if waiting else state,
            "waiting_for": waiting,
            "progress": None if waiting else ended.get(state, status.progress),
            "mlflow": status.mlflow,
        }

    def recent(self) -> list[dict[str, Any]]:
        """Every job that is not over, and the latest of the others, oldest first."""
        with self._answering():
            jobs = [job for job in self.client.list_jobs() if job.submission_id]
        jobs.sort(key=lambda job: job.start_time or 0)
        shown = [job for at, job in enumerate(jobs) if at >= len(jobs) - LISTED or not job.status.is_terminal()]
        with self._answering():
            return list(thread_map(self.describe, shown, threads=8))

    def log(self, job_id: str) -> str:
        with self._answering():
            return str(self.client.get_job_logs(job_id))

    def follow(self, job_id: str) -> AsyncIterator[str]:
        self.state(job_id)
        return self.client.tail_job_logs(job_id)

    def state(self, job_id: str) -> Any:
        with self._answering():
            return self.client.get_job_status(job_id)

    def stop(self, job_id: str) -> str:
        """Returns once the job has saved its checkpoint and ended."""
        with self._answering():
            self.client.stop_job(job_id)
        deadline = time.monotonic() + 2 * STOP_SECONDS
        while not (state := self.state(job_id)).is_terminal() and time.monotonic() < deadline:
            time.sleep(0.3)
        return str(state.value.lower())


def _as_package(module: Path, scratch: Path) -> str:
    """Ray's job client uploads only folders."""
    if module.is_dir():
        return str(module)
    (package := scratch / module.stem).mkdir()
    shutil.copy(module, package / "__init__.py")
    return str(package)


def _is_ours(address: str) -> bool:
    interfaces = {entry.address for entries in psutil.net_if_addrs().values() for entry in entries}
    return address in interfaces or ipaddress.ip_address(address).is_loopback

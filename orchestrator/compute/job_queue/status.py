"""How a job is doing. It is stored beside the job's log, where anyone who can list jobs can fetch it."""

import json
import sys
from dataclasses import asdict, dataclass
from typing import Any

from data_prep.events import Event, Progress, Reporter
from data_prep.storage import locate
from orchestrator.compute import ray_internals
from orchestrator.compute.cluster import cluster_address
from orchestrator.compute.events import MlflowLink, Waiting, throttled
from orchestrator.reports.display import Meter

STORE_SECONDS = 2


@dataclass
class JobStatus:
    waiting_for: str | None = None
    progress: str | None = None
    mlflow: str | None = None
    run: str | None = None


def _file_name(driver: str) -> str:
    return f"wslab-status-{driver}.json"


def storing_status(report: Reporter) -> Reporter:
    """A reporter that also keeps the status, whenever this process is connected to a cluster."""
    status, meter = JobStatus(), Meter()

    def store(event: Event) -> None:
        if isinstance(event, Progress):
            status.waiting_for, status.progress = None, f"{event.title}: {meter.describe(event)}"
        elif isinstance(event, Waiting):
            status.waiting_for = event.what
        elif isinstance(event, MlflowLink):
            status.mlflow, status.run = event.url, event.name
        if (ray := sys.modules.get("ray")) and ray.is_initialized() and cluster_address():
            file = ray_internals.log_folder() / _file_name(ray.get_runtime_context().get_job_id())
            locate(file).write(json.dumps(asdict(status)).encode())

    store_now_and_then = throttled(store, STORE_SECONDS)

    def both(event: Event) -> None:
        if isinstance(event, Progress | Waiting | MlflowLink):
            store_now_and_then(event)
        report(event)

    return both


def fetch_status(client: Any, job: Any) -> JobStatus:
    """Empty for a job that is not ours, or has not come so far."""
    text = job.job_id and ray_internals.read_log(client, job.driver_node_id, _file_name(job.job_id))
    return JobStatus(**json.loads(text or "{}"))

"""Running one function on Ray Train's DDP workers, with their reports brought back to this process."""

import contextlib
import logging
import sys
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from data_prep.errors import UserError
from data_prep.reader import Dataset
from data_prep.storage import LocalLocation, Location
from orchestrator.placement import Placement, place
from wsl_models.group import Group
from wsl_models.method import Bench
from wsl_models.training.learner import Quiet, Reporter

PROGRESS_SECONDS = 0.25


@dataclass(frozen=True)
class Work:
    function: Callable[[Bench], Any]
    dataset: Location
    features: Location


def choose_placement(workers: int | None, device: str, most: int) -> Placement:
    import ray

    return place(workers, device, [node["Resources"] for node in ray.nodes() if node["Alive"]], most)


class _Relay:
    """The first worker's reporter."""

    def __init__(self, queue: Any) -> None:
        self.queue, self.stage, self.sent = queue, "", 0.0

    def progress(self, stage: str, done: int, total: int) -> None:
        if stage != self.stage or done in (0, total) or time.monotonic() - self.sent > PROGRESS_SECONDS:
            self.queue.put(("progress", stage, done, total))
            self.stage, self.sent = stage, time.monotonic()

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        self.queue.put(("metrics", step, dict(values)))

    def note(self, text: str) -> None:
        self.queue.put(("note", text))


def _worker(arguments: dict[str, Any]) -> None:
    import cv2
    import ray.train.torch
    import torch

    work, queue = arguments["work"], arguments["queue"]
    torch.set_num_threads(max(1, arguments["cores"]))
    cv2.setNumThreads(0)
    group = Group.current(ray.train.torch.get_device())
    try:
        reporter = _Relay(queue) if group.rank == 0 else Quiet()
        result = work.function(Bench(Dataset(work.dataset), work.features, group, reporter))
    except (UserError, OSError) as error:  # The other workers will only see a lost connection.
        queue.put(("error", error))
        raise
    if group.rank == 0:
        queue.put(("result", result))


def _storage_path(folder: Location) -> str:
    if isinstance(folder, LocalLocation):
        return str(folder)
    with folder.client() as s3:  # type: ignore[attr-defined]
        endpoint, region = s3.meta.endpoint_url, s3.meta.region_name
    if ".amazonaws.com" in endpoint:
        return str(folder)
    return f"{folder}?{urlencode({'endpoint_override': endpoint, 'region': region or 'us-east-1'})}"


def run_on_workers(work: Work, placement: Placement, scratch: Location, reporter: Reporter) -> Any:
    """Returns the first worker's result. Ray keeps its own small files under `scratch` meanwhile."""
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer
    from ray.util.queue import Queue

    from orchestrator.rendezvous import torch_config

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    queue, name, on_gpu = (
        Queue(actor_options={"num_cpus": 0}),
        f"ray-{uuid.uuid4().hex[:8]}",
        placement.device == "cuda",
    )
    outcome: dict[str, Any] = {}

    def pump() -> None:
        while (event := queue.get()) is not None:
            kind, *values = event
            if kind in ("error", "result"):
                outcome.setdefault(kind, values[0])
            else:
                getattr(reporter, kind)(*values)

    trainer = TorchTrainer(
        _worker,
        train_loop_config={"work": work, "queue": queue, "cores": placement.cores},
        torch_config=torch_config(on_gpu),
        scaling_config=ScalingConfig(
            num_workers=placement.workers,
            use_gpu=on_gpu,
            resources_per_worker={"CPU": placement.cores} | ({"GPU": 1} if on_gpu else {}),
        ),
        run_config=RunConfig(name=name, storage_path=_storage_path(scratch)),
    )
    thread = threading.Thread(target=pump, daemon=True)
    thread.start()
    failure = None
    try:
        with contextlib.redirect_stdout(sys.stderr):
            trainer.fit()
    except SystemExit:  # Ray Train turns Ctrl-C into an exit with status 0.
        raise KeyboardInterrupt from None
    except TrainingFailedError as error:
        failure = error
    finally:
        queue.put(None)
        thread.join()
        queue.shutdown(force=True)
        with contextlib.suppress(UserError, OSError):
            (scratch / name).delete()
    if cause := outcome.get("error", failure):
        raise cause
    return outcome["result"]

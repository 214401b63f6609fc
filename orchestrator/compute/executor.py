"""Where a command's work runs: in this process if it needs one worker and there is no cluster, or else on Ray."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import torch

from data_prep.events import Note, Reporter
from data_prep.parallel import core_count
from orchestrator.compute.cluster import cluster_address
from orchestrator.compute.nodes import checked_capacity, cluster_capacity
from orchestrator.compute.placement import Capacity, Placement, Request
from orchestrator.compute.ray_session import connected
from orchestrator.compute.work import Work
from orchestrator.compute.workers import run_on_workers, wait_for_room
from wsl_models.runtime.devices import Gpus, fallback_note, find_gpus, local_device
from wsl_models.runtime.distributed import WorkerGroup


@dataclass(frozen=True)
class Executor:
    request: Request
    placement: Placement
    on_ray: bool

    def run(self, work: Work, report: Reporter) -> Any:
        if self.on_ray:
            return run_on_workers(work, self.request, self.placement, report)
        device = local_device(self.request.device if self.placement.device == "cuda" else "cpu", report)
        with contextlib.ExitStack() as restore, torch.random.fork_rng([]):  # The process may be the user's program.
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            restore.callback(cv2.setNumThreads, cv2.getNumThreads())
            return work(WorkerGroup(device), self.placement.cores, report)


def _this_machine(request: Request) -> Capacity:
    usable, fault = Gpus([]) if request.device == "cpu" else find_gpus()
    return Capacity([(max(core_count(), request.workers or 1), len(usable))], gpu_fault=fault)


def listed_capacity(request: Request) -> Capacity:
    """With no Ray started, and no node."""
    if cluster_address() is None:
        return _this_machine(request)
    with connected():
        return cluster_capacity()


@contextlib.contextmanager
def ray_if_needed(request: Request) -> Iterator[bool]:
    """Connect for a command's widest request, or refuse one that can never be met. Yields whether Ray is used."""
    if cluster_address() is None and request.place(_this_machine(request)).workers == 1:
        yield False
        return
    with connected(request.workers or 1):
        request.place(checked_capacity(request.device))
        yield True


def usable_capacity(request: Request, on_ray: bool, report: Reporter, seconds: float = math.inf) -> Capacity:
    """What torch can run on. A cluster that is still without GPUs is first grown to the request, to see its nodes."""
    if on_ray and request.device != "cpu":
        listed = cluster_capacity()
        if listed.max_gpus and not listed.live_gpus:
            wait_for_room(request, request.place(listed), report, seconds)
    capacity = checked_capacity(request.device) if on_ray else _this_machine(request)
    if cluster_address() is None:
        capacity = capacity._replace(gpu_fault=_this_machine(request).gpu_fault)
    if capacity.gpu_fault and request.device == "auto":
        report(Note(fallback_note(capacity.gpu_fault, capacity.gpus)))
    return capacity

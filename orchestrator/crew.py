"""Where a command's work runs: in this process if it needs one worker and there is no cluster, or else on Ray."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from data_prep.parallel import core_count
from orchestrator.cluster import cluster_address
from orchestrator.placement import Capacity, Placement, Request
from orchestrator.ray_session import connected
from orchestrator.work import Work
from orchestrator.workers import run_on_workers
from wsl_models.group import Group, local_device
from wsl_models.training.learner import Reporter


@dataclass(frozen=True)
class Crew:
    request: Request
    placement: Placement
    on_ray: bool

    def run(self, work: Work, reporter: Reporter) -> Any:
        if self.on_ray:
            return run_on_workers(work, self.request, self.placement, reporter)
        return work(Group(local_device(self.placement.device)), self.placement.cores, reporter)


def this_machine(min_cpus: int = 1) -> Capacity:
    return Capacity([(max(core_count(), min_cpus), torch.cuda.device_count())])


@contextlib.contextmanager
def crew_for(request: Request) -> Iterator[Crew]:
    if cluster_address() is None and (placement := request.place(this_machine(request.workers or 1))).workers == 1:
        yield Crew(request, placement, on_ray=False)
        return
    with connected(request.workers or 1):
        yield Crew(request, request.place(Capacity.of_ray()), on_ray=True)

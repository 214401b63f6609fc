"""How many workers to run, on what, with how many cores each."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from data_prep.errors import UserError

CORES_A_WORKER = 4
MAX_CPU_WORKERS_A_NODE = 4
MAX_CORES_A_GPU = 16
SCALABLE_GPUS = "WSLAB_CLUSTER_GPUS"
"""Set on an autoscaling cluster, whose GPUs may not be there yet."""


class Placement(NamedTuple):
    workers: int
    device: str
    cores: int

    def __str__(self) -> str:
        where = "a GPU" if self.device == "cuda" else f"{self.cores} core{'s' * (self.cores > 1)}"
        return f"{self.workers} workers with {where} each" if self.workers > 1 else f"1 worker with {where}"


def place(workers: int | None, device: str, nodes: Sequence[Mapping[str, float]], most: int) -> Placement:
    """`nodes` has each node's Ray resources. `most` is how many workers the job can keep busy."""
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    gpus = max(sum(count for _, count in sizes), int(os.environ.get(SCALABLE_GPUS) or 0))
    if device == "cuda" or (device == "auto" and gpus):
        if gpus < (workers or 1):
            raise UserError(f"The job needs {workers or 1} GPUs, and Ray has {gpus}. Lower workers, or use device=cpu.")
        cores = min((cpus // count for cpus, count in sizes if count), default=CORES_A_WORKER)
        return Placement(workers or min(gpus, most), "cuda", min(cores, MAX_CORES_A_GPU))

    cpus = [count for count, _ in sizes if count]
    if sum(cpus) < (workers or 1):
        raise UserError(f"The job needs {workers or 1} CPUs, and Ray has {sum(cpus)}. Lower workers.")
    workers = workers or min(sum(min(max(count // CORES_A_WORKER, 1), MAX_CPU_WORKERS_A_NODE) for count in cpus), most)
    return Placement(workers, "cpu", max(c for c in range(1, max(cpus) + 1) if sum(n // c for n in cpus) >= workers))

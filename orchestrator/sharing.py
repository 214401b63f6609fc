"""Refusing, on a cluster of several nodes, a place that only this node can see."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from data_prep.errors import UserError
from data_prep.reader import Dataset
from data_prep.storage import LocalLocation, Location, locate
from orchestrator.placement import Capacity
from orchestrator.tracking_store import VARIABLE, tracking_uri
from orchestrator.workspace import Workspace

NETWORK_DISKS = ("nfs", "lustre", "cifs", "smb", "ceph", "gpfs", "beegfs", "fuse", "wekafs")
ANSWER_SECONDS = 60


def _is_on_a_network_disk(path: Path) -> bool:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(mount.mountpoint)]
    return str(max(mounts, key=lambda mount: len(mount.mountpoint)).fstype).startswith(NETWORK_DISKS)


def _require_seen(files: Mapping[str, Path]) -> None:
    """Other nodes look for each file. Those that an autoscaler has yet to start cannot, so they need a network disk."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here, look = ray.get_runtime_context().get_node_id(), ray.remote(num_cpus=0)(lambda path: os.path.exists(path))
    others = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    places = [NodeAffinitySchedulingStrategy(node, soft=False) for node in others]
    for message, file in files.items():
        seen = bool(others) or _is_on_a_network_disk(file)
        answers = [look.options(scheduling_strategy=place).remote(str(file)) for place in places]
        for answer in answers:
            with contextlib.suppress(ray.exceptions.RayError):  # A node that is going away has no say.
                seen &= ray.get(answer, timeout=ANSWER_SECONDS)
        if not seen:
            raise UserError(message)


@contextlib.contextmanager
def _probe(folder: Location) -> Iterator[Location]:
    file = folder / f".probe-{uuid.uuid4().hex}"
    file.write(b"")
    try:
        yield file
    finally:
        file.delete()


def require_shared(workspace: Workspace, dataset: Dataset | None = None, tracked: bool = True) -> None:
    capacity = Capacity.of_ray()
    if len(capacity.nodes) == 1 and not capacity.max_gpus:
        return
    alone, mend = "is on a disk that only this node of the cluster can see.", "Put it on S3 or a shared disk."
    uri, files = tracking_uri(workspace), {}
    with contextlib.ExitStack() as probes:
        files[f"The workspace {workspace.root} {alone} {mend}"] = probes.enter_context(_probe(workspace.features))
        if dataset:
            files[f"The dataset {dataset.location} {alone} {mend}"] = dataset.location / dataset.manifest.index.file
        if tracked and (uri.startswith(("sqlite:", "file:")) or "://" not in uri):
            store = locate(uri.removeprefix("sqlite:///").removeprefix("file://"))
            message = f"MLflow's store {store} {alone} Set {VARIABLE} to a tracking server."
            files[message] = probes.enter_context(_probe(store.parent))
        _require_seen({message: file.path for message, file in files.items() if isinstance(file, LocalLocation)})

"""`doctor`: try each thing that a run depends on, here and on a cluster's nodes, and say how to mend what fails."""

import functools
import json
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import torch

from data_prep.errors import UserError
from data_prep.events import Note, Reporter
from data_prep.storage import Location
from orchestrator.compute.cluster import cluster_address
from orchestrator.compute.executor import usable_capacity
from orchestrator.compute.job_queue.client import JobQueue, jobs_address
from orchestrator.compute.nodes import cluster_capacity, live_nodes, on_nodes
from orchestrator.compute.placement import Request
from orchestrator.compute.ray_session import connected
from orchestrator.compute.sharing import require_shared
from orchestrator.tracking.address import tracking_uri, without_secrets
from orchestrator.tracking.store import open_for_runs
from orchestrator.workspace import Workspace
from wsl_models import backbone
from wsl_models.runtime import devices
from wsl_models.runtime.compiling import compile_failure, eager_note

MIN_FREE_BYTES = 1e9
NODE_START_SECONDS = 1200
Check = dict[str, Any]


def _tried(name: str, check: Callable[[], str]) -> Check:
    try:
        return {"check": name, "ok": True, "detail": check()}
    except UserError as error:
        return {"check": name, "ok": False, "detail": str(error)}
    except OSError as error:
        return {"check": name, "ok": False, "detail": f"{error}. Check the path and its permissions."}


def _gpus(listed: float = 0) -> str:
    """`listed` is how many Ray counts on this machine."""
    usable, fault = devices.find_gpus()
    if torch.backends.mps.is_available():
        return f"{fault} What runs here uses the CPU."
    if fault := fault or next(filter(None, map(devices.gpu_failure, usable)), None):
        raise UserError(fault)
    if len(usable) < listed:
        raise UserError(f"Ray lists {listed:g}, and torch sees {len(usable)}. Check `nvidia-smi`, and Ray's resources.")
    if not usable:
        return "There is none, so what runs here uses the CPU."
    if failure := compile_failure(first := torch.device("cuda", usable[0])):
        raise UserError(eager_note(failure))
    return f"{len(usable)} of {torch.cuda.get_device_name(first)}, in {devices.precision_on(first)}, compiled."


def _storage(folder: Location) -> str:
    """Of a folder that exists only for this check."""
    try:
        with folder.lock():
            (folder / "file").write(b"wslab")
            (folder / "file").read(1, 2)
            try:
                with folder.lock(blocking=False):
                    locks = False
            except UserError:
                locks = True
    finally:
        folder.delete()
    root = folder.parent.parent
    if not locks:
        raise UserError(f"Locks do not hold on {root}. Use a file system that has file locks.")
    if (free := folder.free_bytes()) < MIN_FREE_BYTES:
        raise UserError(f"{root} has only {free / 1e9:.1f} GB free. Free some space, or use another workspace.")
    return f"{root} can be written, read and locked."


def _backbone(name: str) -> str:
    info, cpu = backbone.describe(name), torch.device("cpu")
    precision = devices.precision_on(cpu, quantize=True)
    backbone.FrozenBackbone(info, cpu, precision)(torch.zeros(1, *[2 * info.patch] * 2, 3, dtype=torch.uint8))
    return f"{info.name} is here and runs, in {precision} on this CPU."


def _machine(workspace: Workspace, name: str, listed_gpus: float = 0) -> list[Check]:
    """What every machine that trains needs."""

    def storage() -> str:
        workspace.create()
        return _storage(workspace.features / f"doctor-{uuid.uuid4().hex}")

    checks = {"GPUs": lambda: _gpus(listed_gpus), "Storage": storage, "Backbone": lambda: _backbone(name)}
    return [_tried(*item) for item in checks.items()]


def _as_a_node(workspace: Workspace, name: str) -> list[Check]:
    import ray

    here = ray.get_runtime_context().get_node_id()
    return _machine(workspace, name, next(n["Resources"].get("GPU", 0) for n in live_nodes() if n["NodeID"] == here))


def _ray(workspace: Workspace, name: str, report: Reporter, on_workers: list[Check]) -> str:
    """Adds the checks of each node that can run a worker. An autoscaler with no GPU node is asked for one."""
    with connected():
        listed = cluster_capacity()
        size = f"{listed.slots('cpu')} CPUs and up to {listed.gpus} GPUs."
        if cluster_address() is None:
            return f"A private Ray starts, with {size}"
        require_shared(workspace)
        if listed.max_gpus:
            usable_capacity(Request(1, "cuda", 1), True, report, NODE_START_SECONDS)
        nodes = [node for node in live_nodes() if {"CPU", "GPU"} & set(node["Resources"])]
        for node, checks in on_nodes(functools.partial(_as_a_node, workspace, name), nodes):
            where = f"{node['NodeManagerAddress']} ({node['NodeID'][:6]})"
            on_workers += [check | {"check": f"{check['check']} on {where}"} for check in checks]
    return f"The cluster has {len(listed.nodes)} node(s), {size}"


def _as_a_job(name: str, report: Reporter, found: list[Check]) -> str:
    """From outside a cluster, only its jobs can see its nodes."""
    jobs = JobQueue()
    job = jobs.submit(["doctor", "--json", f"--backbone={name}"], "doctor", [], report)
    report(Note(f"Waiting for the cluster to check itself, as the job {job}."))
    while not jobs.state(job).is_terminal():
        time.sleep(1)
    if not (reports := [line for line in jobs.log(job).splitlines() if line.startswith('{"checks"')]):
        raise UserError(f"wslab does not run on the cluster. See `wslab jobs logs {job}`.")
    found += [check | {"check": f"Cluster: {check['check']}"} for check in json.loads(reports[-1])["checks"]]
    return f"{jobs.shown} runs jobs."


def _mlflow(workspace: Workspace) -> str:
    open_for_runs(workspace)
    return f"{without_secrets(tracking_uri(workspace))} takes runs."


def examine(workspace: Workspace, name: str, report: Reporter) -> Iterator[Check]:
    address, elsewhere = cluster_address(), list[Check]()
    if jobs_address() and (address is None or "://" in address):
        yield _tried("Ray", lambda: _as_a_job(name, report, elsewhere))
    else:
        yield _tried("Ray", lambda: _ray(workspace, name, report, elsewhere))
    yield _tried("MLflow", lambda: _mlflow(workspace))
    yield from _machine(workspace, name)
    yield from elsewhere

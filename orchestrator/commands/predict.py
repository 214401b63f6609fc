"""`predict`: a run's objects in untagged photos, here or over a cluster."""

import contextlib
import functools
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from data_prep.dataset.manifest import Skipped
from data_prep.errors import BadFile, UserError
from data_prep.events import Progress, Reporter
from data_prep.exports.labels import LabelledPhoto, LabelStore
from data_prep.parallel import Mapper, thread_map
from data_prep.storage import locate
from data_prep.storage.partial import temporary_folder
from orchestrator.commands.destination import Destination
from orchestrator.commands.photo_sets import PhotoSet
from orchestrator.compute.cluster import cluster_address
from orchestrator.compute.executor import usable_capacity
from orchestrator.compute.nodes import label_selector
from orchestrator.compute.placement import IMAGES_A_WORKER, Capacity, Placement, Request
from orchestrator.compute.ray_session import connected, task_mapper
from orchestrator.compute.sharing import require_shared
from orchestrator.predictor import Predictor
from orchestrator.runs.run import Run
from orchestrator.workspace import Workspace
from wsl_models.runtime.devices import local_device
from wsl_models.training.checkpoint import Checkpoint

PHOTOS_A_TASK, PHOTOS_A_CORE = 16, 4
FEW = 32
"""Photos that are done here sooner than a cluster could load the model."""
Item = tuple[int, str, bytes | BadFile]


@functools.lru_cache(maxsize=1)
def _predictor(stored: Checkpoint, hashes: str, device: str, settings: str) -> Predictor:
    return Predictor(stored, device, json.loads(settings))


def _find(
    model: tuple[Checkpoint, str, str, str], cores: int, items: list[Item]
) -> tuple[list[LabelledPhoto], list[Skipped]]:
    torch.set_num_threads(cores)
    predictor, good, bad = _predictor(*model), [], []

    def opened(item: Item) -> Any:
        try:
            return item[2] if isinstance(item[2], BadFile) else predictor.open(item[2])
        except BadFile as error:
            return error

    for (row, name, _), photo in zip(items, thread_map(opened, items, cores), strict=True):
        if isinstance(photo, BadFile):
            bad.append(Skipped(name=name, split="", cause=str(photo)))
        else:
            good.append((row, name, photo))
    found = zip(good, predictor.find([photo for *_, photo in good]), strict=True)
    return [LabelledPhoto(row, name, size, objects) for (row, name, (_, size)), objects in found], bad


def _tasks(photos: PhotoSet, size: int) -> Iterator[list[Item]]:
    """Files are read here, so that a cluster's other nodes need not see them."""

    def item(row: int) -> Item:
        try:
            return row, photos.names[row], photos.read(row)
        except BadFile as error:
            return row, photos.names[row], error

    rows = range(len(photos.names))
    return thread_map(lambda at: list(map(item, rows[at : at + size])), rows[::size], threads=2)


def task_plan(request: Request, capacity: Capacity) -> Placement:
    """A GPU keeps several cores busy with refinement. On CPUs, there is a task for each core."""
    placement = request.place(capacity)
    return placement if placement.device == "cuda" else Placement(capacity.slots("cpu"), "cpu", 1)


def predict(
    name: str,
    photos: PhotoSet,
    destination: Destination,
    device: str,
    settings: Mapping[str, str],
    workspace: Workspace,
    report: Reporter,
) -> dict[str, Any]:
    run, total, done = Run.trained(workspace.find_run(name)), len(photos.names), 0
    classes, skipped = run.spec.changed_for("predict", settings).classes, list[Skipped]()
    with contextlib.ExitStack() as stack:
        store = LabelStore(locate(stack.enter_context(temporary_folder())))
        mapper: Mapper = map
        if total > FEW and cluster_address():
            stack.enter_context(connected())
            require_shared(workspace, tracked=False)
            request = Request(None, device, math.ceil(total / IMAGES_A_WORKER))
            plan = task_plan(request, usable_capacity(request, True, report))
            device, cores = plan.device, max(1, plan.cores)
            resources = {"num_cpus": plan.cores, "num_gpus": int(device == "cuda")}
            mapper = task_mapper(plan.workers, **resources, label_selector=label_selector(device))
        else:
            device, cores = local_device(device, report).type, torch.get_num_threads()
        hashes = " ".join(one.metadata()["sha256"] for one in (run.files.model, run.files.taught) if one.exists())
        model = (run.files.model, hashes, device, json.dumps(settings))
        tasks = _tasks(photos, max(PHOTOS_A_TASK, PHOTOS_A_CORE * cores))
        report(Progress("Predicting", 0, total))
        for good, bad in mapper(functools.partial(_find, model, cores), tasks):
            store.add(good)
            skipped += bad
            report(Progress("Predicting", done := done + len(good) + len(bad), total))
        if len(skipped) == total:
            raise UserError(f"No image could be read, starting with {skipped[0].name}: {skipped[0].cause}.")
        return {"run": name} | destination.fill(photos.labels(classes, store), {}, skipped)

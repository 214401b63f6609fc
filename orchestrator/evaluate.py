"""`eval`: score a finished run, in this process or over Ray's workers."""

import functools
from collections.abc import Mapping
from typing import Any

import torch

from data_prep.errors import UserError
from data_prep.reader import Dataset
from orchestrator.cluster import cluster_address
from orchestrator.ray_session import connected
from orchestrator.runs import Run
from orchestrator.workers import Work, choose_placement, run_on_workers
from orchestrator.workspace import Workspace
from wsl_models import run as model_run
from wsl_models.group import Group, local_device
from wsl_models.method import Bench, Outputs
from wsl_models.training.learner import Reporter


def evaluate(
    name: str,
    workspace: Workspace,
    display: Reporter,
    data: str | None = None,
    split: str | None = None,
    workers: int | None = None,
    device: str = "auto",
    settings: Mapping[str, Any] | None = None,
    outputs: Outputs | None = None,
) -> dict[str, Any]:
    run = Run.load(workspace.run(name))
    if not run.files.model.exists():
        raise UserError(f"The run {name!r} has not finished training. Repeat its train command to resume it.")
    dataset = Dataset(workspace.dataset(data or run.dataset))
    if data is None and dataset.manifest.digest != run.card.dataset_digest:
        raise UserError(f"{dataset.location} has changed since {name!r} was trained. To score on it, give --data.")
    scored = dataset.split(split or dataset.name_of("score"))
    function = functools.partial(model_run.evaluate, run.files, split=scored.name, outputs=outputs, settings=settings)

    alone = workers == 1 if workers else torch.cuda.device_count() < 2
    if alone and cluster_address() is None:
        scores = function(Bench(dataset, workspace.features, Group(local_device(device)), display))
    else:
        with connected(workers or 1):
            placement = choose_placement(workers, device, len(scored))
            scores = run_on_workers(
                Work(function, dataset.location, workspace.features), placement, run.folder, display
            )
    return {"run": name, "dataset": str(dataset.location), **scores}

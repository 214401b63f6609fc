"""`eval`: score a finished run, in this process or over Ray's workers."""

import contextlib
import functools
import math
from collections.abc import Mapping
from typing import Any

from data_prep.dataset.reader import Dataset
from data_prep.errors import UserError
from data_prep.events import Reporter
from data_prep.serialization import digest_of
from data_prep.storage.output_folder import OutputFolder
from orchestrator.compute.executor import Executor, ray_if_needed, usable_capacity
from orchestrator.compute.placement import IMAGES_A_WORKER, Request
from orchestrator.compute.sharing import require_shared
from orchestrator.compute.work import Work
from orchestrator.runs.results import Result
from orchestrator.runs.run import Run
from orchestrator.workspace import Workspace
from wsl_models import run as model_run
from wsl_models.scoring.base import Outputs


def evaluate(
    name: str,
    data: str | None,
    split: str | None,
    workers: int | None,
    device: str,
    settings: Mapping[str, str],
    outputs: Outputs,
    min_score: float,
    save: str | None,
    workspace: Workspace,
    report: Reporter,
) -> dict[str, Any]:
    run = Run.trained(workspace.find_run(name))
    config = run.spec.changed_for("eval", settings).config
    dataset = Dataset(workspace.dataset(data or run.dataset))
    if data is None and dataset.manifest.digest != run.spec.dataset_digest:
        raise UserError(f"{dataset.location} has changed since {name!r} was trained. To score on it, give --data.")
    scored = dataset.split(split or dataset.name_of("score"))
    about = run.id, run.recipe, workspace.reference(dataset.location), dataset.manifest.digest
    saved = Result(save or "", *about, config.identity(), {})
    if save:
        saved.require_room(workspace)
    source = digest_of([run.files.model.metadata()["sha256"], dataset.manifest.digest, settings])[:8]
    folders = {}
    for kind, folder in outputs._asdict().items():
        if folder:  # The list of its files stays with the run, so that the folder holds only masks.
            owner, ledger = f"`eval` ({kind} of {run.folder.name!r} on {scored.name}, {source})", digest_of(str(folder))
            folders[kind] = OutputFolder(folder, None, owner, run.folder / f"mask-folders/{ledger}.json")
    staged = Outputs(**{kind: folder.staging for kind, folder in folders.items()})
    function = functools.partial(
        model_run.evaluate, run.files, split=scored.name, outputs=staged, settings=settings, min_score=min_score
    )
    memory_keys = [key for key in config.memory_keys if key in config.changeable]
    work = Work(function, dataset.location, workspace.features, memory_keys)
    request = Request(workers, device, math.ceil(len(scored) / IMAGES_A_WORKER))
    with ray_if_needed(request) as on_ray, contextlib.ExitStack() as stack:
        for out in folders.values():
            stack.enter_context(out.replacing())
        if on_ray:
            require_shared(workspace, dataset, tracked=False, outputs=filter(None, outputs))
        scores = Executor(request, request.place(usable_capacity(request, on_ray, report)), on_ray).run(work, report)
    if save:
        saved.save(workspace, scores)
    return {"run": name, "dataset": str(dataset.location), **scores}

"""A round of `label --corrections`, in this process or over Ray's workers."""

import functools
import math
from collections.abc import Mapping

from data_prep.dataset.reader import Dataset
from data_prep.events import Reporter
from data_prep.exports.labels import LabelStore
from data_prep.sources.annotations.corrections import Correction
from orchestrator.compute.executor import Executor, ray_if_needed, usable_capacity
from orchestrator.compute.placement import IMAGES_A_WORKER, Request
from orchestrator.compute.sharing import require_shared
from orchestrator.compute.work import Work
from orchestrator.runs.run import Run
from orchestrator.workspace import Workspace
from wsl_models.inference.correcting import Round, label_again


def corrected_labels(
    run: Run, corrections: Mapping[int, Correction], dataset: Dataset, workspace: Workspace, report: Reporter
) -> LabelStore:
    this, config = Round(run.files, corrections), run.spec.config
    with run.folder.lock():
        if not this.is_whole(len(dataset.index)):
            work = Work(functools.partial(label_again, this), dataset.location, workspace.features, config.memory_keys)
            request = Request(config.workers, config.device, math.ceil(len(dataset.index) / IMAGES_A_WORKER))
            with ray_if_needed(request) as on_ray:
                if on_ray:
                    require_shared(workspace, dataset, tracked=False)
                Executor(request, request.place(usable_capacity(request, on_ray, report)), on_ray).run(work, report)
    return this.photos

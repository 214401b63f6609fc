"""Executing a run's stages: checked first, locked, placed, and tracked."""

import functools
from collections.abc import Callable, Sequence

from data_prep.dataset.reader import Dataset
from data_prep.events import Note, Reporter
from orchestrator.compute.events import MlflowLink
from orchestrator.compute.executor import Executor, ray_if_needed, usable_capacity
from orchestrator.compute.sharing import require_shared
from orchestrator.compute.stopping import Guard
from orchestrator.compute.work import Work
from orchestrator.runs.feature_plan import FeaturePlan
from orchestrator.runs.run import Run
from orchestrator.runs.stages import Task, joined, stages_of
from orchestrator.tracking.errors import translated_errors
from orchestrator.tracking.runs import RunLogger
from orchestrator.tracking.store import open_for_runs
from orchestrator.workspace import Workspace
from wsl_models.spec import ModelSpec


def check_storage(specs: Sequence[ModelSpec], dataset: Dataset, workspace: Workspace) -> FeaturePlan:
    workspace.features.require_support()
    for name in dataset.manifest.splits:
        dataset.split(name).check_sizes()
    plan = FeaturePlan(dataset, workspace)
    plan.require_room(specs)
    return plan


def execute_run(
    task: Task, name: str, recipe: str, spec: ModelSpec, dataset: Dataset, workspace: Workspace, report: Reporter
) -> tuple[Run, str]:
    """Do a task that trains the run of this name, unless it is done. Returns the run, and its id in MLflow."""
    folder = workspace.run(name)
    find_run = functools.partial(Run.find_or_new, folder, recipe, workspace.reference(dataset.location), spec)
    trained = find_run().files.model.exists()
    plan = FeaturePlan(dataset, workspace) if trained else check_storage([spec], dataset, workspace)

    workspace.create()
    with translated_errors(workspace), folder.lock() as check_lock:
        if task.is_done(run := find_run()):
            report(Note(f"The run {name!r} has already finished."))
            run.save_settings()
            logger = RunLogger(workspace, run, report)
        else:
            logger = _execute(task, run, plan, report, check_lock)
        if not logger.finished:
            logger.finish()
    return run, logger.id


def _execute(task: Task, run: Run, plan: FeaturePlan, report: Reporter, check_lock: Callable[[], None]) -> RunLogger:
    dataset, workspace = plan.dataset, plan.workspace
    features, training, last = stages_of(task, run, plan)
    open_for_runs(workspace)
    with ray_if_needed(features.request.widened(task.useful_workers, task.useful_workers)) as on_ray:
        if on_ray:
            require_shared(workspace, dataset)
        run.save()
        logger = RunLogger(workspace, run, report)
        guard = Guard(logger, check_lock)
        try:
            with guard.taking_signals():
                logger.start()
                report(MlflowLink(logger.link, run.folder.name))
                capacity = usable_capacity(features.request, on_ray, guard)
                logger.set_tags({"wslab.placement": str(training.request.place(capacity))})
                for stage in joined(features, training, last, capacity):
                    executor = Executor(stage.request, stage.request.place(capacity), on_ray)
                    report(Note(f"{stage.title} on {executor.placement}."))
                    work = Work(stage.function, dataset.location, workspace.features, run.spec.config.memory_keys)
                    executor.run(work, guard)
        except BaseException as error:
            logger.end_with(error)
            if isinstance(error, KeyboardInterrupt):
                report(Note("Stopped. The same command resumes the run."))
            raise
    return logger

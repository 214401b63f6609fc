"""`train`: check what can be checked, then run on Ray Train, and track it."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

from data_prep.errors import UserError
from data_prep.manifest import digest_of
from data_prep.reader import Dataset
from orchestrator.ray_session import connected
from orchestrator.recipes import find_recipe
from orchestrator.runs import Run
from orchestrator.tracking import Tracker
from orchestrator.workers import Work, choose_placement, run_on_workers
from orchestrator.workspace import Workspace
from wsl_models import backbone
from wsl_models import run as model_run
from wsl_models.features import require_room
from wsl_models.group import Group, local_device
from wsl_models.method import Bench, Card
from wsl_models.registry import METHODS
from wsl_models.training.learner import Reporter


def train(
    recipe: str,
    data: str,
    name: str | None,
    settings: Mapping[str, Any],
    workspace: Workspace,
    display: Reporter,
    score: bool = True,
) -> dict[str, Any]:
    """Train a run, or resume it. With no name, one is made from the recipe, its settings and the data."""
    dataset = Dataset(workspace.dataset(data))
    card = _settle(recipe, settings, dataset, display)
    folder = workspace.run(name or f"{recipe}-{digest_of([card.config.identity(), card.dataset_digest])[:8]}")
    wanted = functools.partial(Run.wanted, folder, recipe, workspace.reference(dataset.location), card)
    if not wanted().files.model.exists():
        _check_storage(card, dataset, workspace, display)

    workspace.create()
    with folder.lock():
        run = wanted()
        if run.files.scores.exists() or (run.files.model.exists() and not score):
            display.note(f"The run {folder.name!r} has already finished.")
            tracker = Tracker(workspace, run, display)
        else:
            tracker = _execute(run, dataset, workspace, display, score)
        if not tracker.finished:
            tracker.finish()
    scores = run.scores()
    pictures = str(run.files.pictures) if "split" in scores else None
    return {"run": folder.name, "folder": str(folder), "pictures": pictures, "mlflow_run": tracker.id, **scores}


def _largest_group(card: Card, dataset: Dataset) -> int:
    return min(card.config.batch_size, dataset.manifest.splits[dataset.name_of("train")].samples)


def _settle(recipe: str, settings: Mapping[str, Any], dataset: Dataset, display: Reporter) -> Card:
    manifest = dataset.manifest
    dataset.name_of("train")
    if not manifest.classes:
        raise UserError(f"{dataset.location} has no tags to learn from. Tag its images, and pack it again.")
    config, notes = find_recipe(recipe).configure(settings, len(manifest.classes))
    info = backbone.describe(config.backbone)
    config, more_notes = METHODS[config.method].settle(config, dataset, info)
    card = Card(config, manifest.classes, info, manifest.digest)
    if (config.workers or 1) > (most := _largest_group(card, dataset)):
        raise UserError(f"A batch of {most} images cannot be shared by {config.workers} workers. Lower workers=.")
    for note in notes + more_notes:
        display.note(note)
    return card


def _check_storage(card: Card, dataset: Dataset, workspace: Workspace, display: Reporter) -> None:
    for name in dataset.manifest.splits:
        dataset.split(name).check_sizes()
    # The device only picks which stored features count as already there.
    bench = Bench(dataset, workspace.features, Group(local_device("auto")), display)
    require_room(METHODS[card.config.method](card, bench).caches())


def _execute(run: Run, dataset: Dataset, workspace: Workspace, display: Reporter, score: bool) -> Tracker:
    config = run.card.config
    with connected(config.workers or 1):
        placement = choose_placement(config.workers, config.device, _largest_group(run.card, dataset))
        tracker = Tracker(workspace, run, display)
        run.save()
        tracker.start(str(placement))
        tracker.finished = False
        display.note(f"Training {run.folder.name!r} for {config.steps:,} steps on {placement}.")
        function = model_run.train_and_score if score else model_run.train
        work = Work(functools.partial(function, run.card, run.files), dataset.location, workspace.features)
        try:
            run_on_workers(work, placement, run.folder, tracker)
        except BaseException as error:
            with contextlib.suppress(Exception):  # The first failure is the one to show.
                tracker.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
            raise
    return tracker

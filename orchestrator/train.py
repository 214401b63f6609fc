"""`train`: check what can be checked, then run it, and track it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from data_prep.errors import UserError
from data_prep.manifest import digest_of
from data_prep.reader import Dataset
from orchestrator.crew import crew_for
from orchestrator.placement import Request
from orchestrator.recipes import find_recipe
from orchestrator.runs import Run
from orchestrator.sharing import require_shared
from orchestrator.stopping import Guard
from orchestrator.tracking import Tracker
from orchestrator.work import Work
from orchestrator.workspace import Workspace
from wsl_models import backbone
from wsl_models import run as model_run
from wsl_models.card import Card
from wsl_models.features import require_room
from wsl_models.group import Group, local_device
from wsl_models.method import Bench
from wsl_models.registry import METHODS
from wsl_models.training.learner import Quiet, Reporter

Task = Callable[[Card, model_run.RunFiles, Bench], object]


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
    card = settle(recipe, settings, dataset, display.note)

    def is_done(run: Run) -> bool:
        return run.files.scores.exists() or (run.files.model.exists() and not score)

    task: Task = model_run.train_and_score if score else model_run.train
    run, tracked = carry_out(
        task, is_done, name or hashed_name(recipe, card), recipe, card, dataset, workspace, display
    )
    scores = run.scores()
    pictures = str(run.files.pictures) if "split" in scores else None
    return {"run": run.folder.name, "folder": str(run.folder), "pictures": pictures, "mlflow_run": tracked, **scores}


def hashed_name(prefix: str, card: Card) -> str:
    return f"{prefix}-{digest_of([card.config.identity(), card.dataset_digest])[:8]}"


def request_for(card: Card, dataset: Dataset) -> Request:
    most = min(card.config.batch_size, dataset.manifest.splits[dataset.name_of("train")].samples)
    return Request(card.config.workers, card.config.device, most)


def settle(recipe: str, settings: Mapping[str, Any], dataset: Dataset, note: Callable[[str], None]) -> Card:
    manifest = dataset.manifest
    dataset.name_of("train")
    if not manifest.classes:
        raise UserError(f"{dataset.location} has no tags to learn from. Tag its images, and pack it again.")
    config, notes = find_recipe(recipe).configure(settings, len(manifest.classes))
    info = backbone.describe(config.backbone)
    config, more_notes = METHODS[config.method].settle(config, dataset, info)
    card = Card(config, manifest.classes, info, manifest.digest)
    card.check_sides()
    if (config.workers or 1) > (most := request_for(card, dataset).most):
        raise UserError(f"A batch of {most} images cannot be shared by {config.workers} workers. Lower workers=.")
    for text in notes + more_notes:
        note(text)
    return card


def check_storage(cards: list[Card], dataset: Dataset, workspace: Workspace) -> None:
    for name in dataset.manifest.splits:
        dataset.split(name).check_sizes()
    # The device only picks which stored features count as already there.
    bench = Bench(dataset, workspace.features, Group(local_device("auto")), Quiet())
    caches = {cache.folder: cache for card in cards for cache in METHODS[card.config.method](card, bench).caches()}
    require_room(list(caches.values()))


def carry_out(
    task: Task,
    is_done: Callable[[Run], bool],
    name: str,
    recipe: str,
    card: Card,
    dataset: Dataset,
    workspace: Workspace,
    display: Reporter,
) -> tuple[Run, str]:
    """Do a task that trains the run of this name, unless it is done. Returns the run, and its id in MLflow."""
    folder = workspace.run(name)
    wanted = functools.partial(Run.wanted, folder, recipe, workspace.reference(dataset.location), card)
    if not wanted().files.model.exists():
        check_storage([card], dataset, workspace)

    workspace.create()
    with folder.lock() as check_lock:
        if is_done(run := wanted()):
            display.note(f"The run {name!r} has already finished.")
            tracker = Tracker(workspace, run, display)
        else:
            tracker = _execute(task, run, dataset, workspace, display, check_lock)
        if not tracker.finished:
            tracker.finish()
    return run, tracker.id


def _execute(
    task: Task, run: Run, dataset: Dataset, workspace: Workspace, display: Reporter, check_lock: Callable[[], None]
) -> Tracker:
    work = Work(functools.partial(task, run.card, run.files), dataset.location, workspace.features)
    with crew_for(request_for(run.card, dataset)) as crew:
        if crew.on_ray:
            require_shared(workspace, dataset)
        run.save()
        tracker = Tracker(workspace, run, display)
        guard = Guard(tracker, check_lock)
        try:
            with guard.taking_signals():
                tracker.start()
                tracker.client.set_tag(tracker.id, "wslab.placement", str(crew.placement))
                display.note(f"MLflow: {tracker.link}")
                display.note(f"Training {run.folder.name!r} for {run.card.config.steps:,} steps on {crew.placement}.")
                crew.run(work, guard)
        except BaseException as error:
            tracker.end_with(error)
            if isinstance(error, KeyboardInterrupt):
                display.note("Stopped. The same command resumes the run.")
            raise
    return tracker

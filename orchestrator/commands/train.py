"""`train`: a run, and its scores."""

from collections.abc import Mapping
from typing import Any

from data_prep.dataset.reader import Dataset
from data_prep.events import Reporter
from orchestrator.runs.dry_run import plan_of
from orchestrator.runs.execute import execute_run
from orchestrator.runs.resolve import named_spec, resolve_spec
from orchestrator.runs.run import Run
from orchestrator.runs.stages import Task
from orchestrator.workspace import Workspace
from wsl_models import run as model_run


def train(
    recipe: str,
    data: str,
    name: str | None,
    settings: Mapping[str, Any],
    workspace: Workspace,
    report: Reporter,
    score: bool = True,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Train a run, or resume it. With no name, one is made from the recipe, its settings and the data."""
    dataset = Dataset(workspace.dataset(data))
    spec = resolve_spec(recipe, settings, dataset, report)
    name, spec = named_spec(name, recipe, recipe, spec, settings, workspace)
    if dry_run:
        Run.find_or_new(workspace.run(name), recipe, data, spec)
        return plan_of(name, recipe, [spec], dataset, workspace, "score" if score else None)

    def is_done(run: Run) -> bool:
        return run.files.scores.exists() or (run.files.model.exists() and not score)

    task = Task(model_run.train_and_score, is_done, "score") if score else Task(model_run.train, is_done, None)
    run, tracked = execute_run(task, name, recipe, spec, dataset, workspace, report)
    scores = run.scores()
    pictures = str(run.files.pictures) if "split" in scores else None
    return {"run": run.folder.name, "folder": str(run.folder), "pictures": pictures, "mlflow_run": tracked, **scores}

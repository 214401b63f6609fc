"""Commands about runs: demo, train, eval and recipes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from data_prep.errors import UserError
from orchestrator.cli.options import (
    DATASET_HELP,
    DatasetOption,
    Device,
    Json,
    RecipeArgument,
    RunArgument,
    ScoringSettings,
    SplitOption,
    WorkspaceAddress,
)
from orchestrator.cli.output import score_lines, show, table

DEMO_DATASET = "wslab-demo"


def demo(workspace: WorkspaceAddress = None, as_json: Json = False) -> None:
    """Draw a small synthetic dataset, and train and score TriLite on it."""
    from data_prep.pack import PackOptions, pack
    from data_prep.storage import locate
    from orchestrator import train as training
    from orchestrator.demo import draw_dataset
    from orchestrator.display import Display
    from orchestrator.workspace import Workspace

    space = Workspace.at(workspace)
    with Display() as display:
        display.note("This demo's images are synthetic. Its scores show that wslab works, not how it does on photos.")
        space.create()
        with (space.features / DEMO_DATASET).lock_when_free():  # Two demos would want the same dataset and run.
            with tempfile.TemporaryDirectory() as folder:
                draw_dataset(Path(folder), {"train": 160, "test": 48})
                pack(locate(folder), space.dataset(DEMO_DATASET), PackOptions(replace=True), progress=display.progress)
            result = training.train("trilite", DEMO_DATASET, None, {"workers": 2, "device": "cpu"}, space, display)
    show(result | {"synthetic": True}, as_json, score_lines)


def train(
    recipe: RecipeArgument,
    data: DatasetOption,
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="See `wslab recipes RECIPE`.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Default: the recipe, and a hash of the settings and data.")] = None,
    score: Annotated[bool, typer.Option(help="Score the model once it is trained.")] = True,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Train a recipe and score it. The same command again resumes."""
    from orchestrator.recipes import find_recipe, parse_settings

    changes = parse_settings(settings or [])
    find_recipe(recipe).config.changed(changes)  # A typo should not wait for torch to load.

    from orchestrator import train as training
    from orchestrator.display import Display
    from orchestrator.workspace import Workspace

    with Display() as display:
        result = training.train(recipe, data, name, changes, Workspace.at(workspace), display, score)
    show(result, as_json, score_lines)


def evaluate(
    run: RunArgument,
    settings: ScoringSettings = None,
    data: Annotated[str | None, typer.Option(help=f"{DATASET_HELP} Default: the run's own.")] = None,
    split: SplitOption = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Default: as for train, if there are many images.")] = None,
    device: Device = "auto",
    masks: Annotated[str | None, typer.Option(help="A new folder for predicted masks, as palette PNGs.")] = None,
    pseudo_labels: Annotated[str | None, typer.Option(help="A new folder for masks made with the tags known.")] = None,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Score a trained run."""
    from data_prep.storage import locate
    from orchestrator import evaluate as evaluation
    from orchestrator.display import Display
    from orchestrator.recipes import parse_settings
    from orchestrator.workspace import Workspace
    from wsl_models.method import Outputs

    folders = [locate(folder) if folder else None for folder in (masks, pseudo_labels)]
    for folder in filter(None, folders):
        if folder.exists() or any(folder.walk()) or folders.count(folder) > 1:
            raise UserError(f"{folder} is in use. Give each kind of mask a new or empty folder.")
    changes, outputs = parse_settings(settings or []), Outputs(None, *folders)
    with Display() as display:
        result = evaluation.evaluate(
            run, Workspace.at(workspace), display, data, split, workers, device, changes, outputs
        )
    show(result, as_json, score_lines)


def recipes(
    recipe: Annotated[str | None, typer.Argument(help="Show this recipe's settings.")] = None, as_json: Json = False
) -> None:
    """List the recipes, or one recipe's settings."""
    from orchestrator.recipes import RECIPES, find_recipe
    from wsl_models.config import as_typed

    chosen = {recipe: find_recipe(recipe)} if recipe else RECIPES

    def lines(result: dict[str, Any]) -> Iterator[str]:
        yield from table([(name, found["summary"]) for name, found in result.items()], left=2)
        if recipe:
            fields, values = type(chosen[recipe].config).model_fields, result[recipe]["config"]
            rows = [(f"{k}={as_typed(values[k])}", fields[k].description) for k in values if k != "method"]
            yield from ("", *table(rows, left=2))

    show({name: {"summary": r.summary, "config": r.config.model_dump()} for name, r in chosen.items()}, as_json, lines)

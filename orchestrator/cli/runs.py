"""Commands about runs: demo, train, eval and recipes."""

import tempfile
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from orchestrator.cli.options import (
    Config,
    DatasetOption,
    Device,
    DryRun,
    Json,
    MinScore,
    RecipeArgument,
    RunArgument,
    Save,
    Settings,
    SplitOption,
    WorkspaceAddress,
)
from orchestrator.cli.output import call_api, score_lines, show, table

DEMO_DATASET = "wslab-demo"
DEMO_NOTE = "This demo's images are synthetic. Its scores show that wslab works, not how it does on photos."


def demo(workspace: WorkspaceAddress = None, as_json: Json = False) -> None:
    """Draw a small synthetic dataset, and train and score TriLite on it."""
    from orchestrator import api
    from orchestrator.workspace import Workspace

    typer.echo(DEMO_NOTE, err=True)
    (space := Workspace.at(workspace)).create()
    with (space.features / DEMO_DATASET).lock_when_free():  # Two demos would want the same dataset and run.
        with tempfile.TemporaryDirectory() as folder:
            api.pack(api.draw_demo(folder), DEMO_DATASET, replace=True, workspace=workspace)
        result = api.train("trilite", DEMO_DATASET, workers=2, device="cpu", workspace=workspace)
    show(result.as_dict() | {"synthetic": True}, as_json, score_lines)


def train(
    recipe: RecipeArgument,
    data: DatasetOption,
    settings: Settings = None,
    name: Annotated[str | None, typer.Option(help="Default: the recipe, and a hash of the settings and data.")] = None,
    score: Annotated[bool, typer.Option(help="Score the model once it is trained.")] = True,
    config: Config = None,
    dry_run: DryRun = False,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Train a recipe and score it. The same command again resumes."""
    call_api("train", locals(), score_lines)


def evaluate(
    run: RunArgument,
    settings: Settings = None,
    data: Annotated[str | None, typer.Option(help="A dataset's name or address. Default: the run's own.")] = None,
    split: SplitOption = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Default: as for train, if there are many images.")] = None,
    device: Device = "auto",
    masks: Annotated[str | None, typer.Option(help="A new folder for predicted masks, as palette PNGs.")] = None,
    pseudo_labels: Annotated[str | None, typer.Option(help="A new folder for masks made with the tags known.")] = None,
    maps: Annotated[str | None, typer.Option(help="A new folder for what `score --maps` reads.")] = None,
    min_score: MinScore = None,
    save: Save = None,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Score a trained run."""
    call_api("evaluate", locals(), score_lines)


def recipes(
    recipe: Annotated[str | None, typer.Argument(help="Show this recipe's settings.")] = None, as_json: Json = False
) -> None:
    """List the recipes, or one recipe's settings."""
    from wsl_models.config import as_typed
    from wsl_models.methods import own
    from wsl_models.methods.registry import all_recipes, find_recipe, recipe_name

    names = [recipe := recipe_name(recipe)] if recipe else [*all_recipes(), *own.installed()]
    chosen = {name: find_recipe(name) for name in names}

    def lines(result: dict[str, Any]) -> Iterator[str]:
        yield from table([(name, found["summary"]) for name, found in result.items()], left=2)
        if recipe:
            fields, values = type(chosen[recipe].config).model_fields, result[recipe]["config"]
            rows = [(f"{k}={as_typed(values[k])}", fields[k].description) for k in values if k != "method"]
            yield from ("", *table(rows, left=2))

    show({name: {"summary": r.summary, "config": r.config.model_dump()} for name, r in chosen.items()}, as_json, lines)

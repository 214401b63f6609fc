"""Commands about many runs: sweep and compare."""

from collections.abc import Iterator
from typing import Annotated, Literal

import typer

from orchestrator.cli.options import Config, DatasetOption, DryRun, Json, RecipeArgument, WorkspaceAddress
from orchestrator.cli.output import Result, call_api, show, table

SPACE_HELP = "key=a,b,c is a grid, key=low:high or low:high:log a range, a/b=1/2,3/4 pairs, and key=a a fixed value."
Form = Annotated[Literal["text", "markdown", "csv", "latex"], typer.Option("--format")]


def _table_lines(result: Result) -> Iterator[str]:
    from orchestrator.reports import tables

    yield from table(tables.cells(result), left=len(result["settings"]) or 1)
    yield tables.caption(result)
    if "folder" in result:
        yield f"Tables and plots: {result['folder']}"


def sweep(
    recipe: RecipeArgument,
    data: DatasetOption,
    name: Annotated[str, typer.Option(help="The sweep's name. Its trials are the runs NAME.key=value.")],
    settings: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUES]...", help=SPACE_HELP)] = None,
    seeds: Annotated[int | None, typer.Option(min=1, max=1000, help="Repeat each setting on seeds 0 to N - 1.")] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="Settings to try in ranges. Default: 20.")] = None,
    asha: Annotated[bool, typer.Option("--asha", help="End trials that fall behind on the select split.")] = False,
    metric: Annotated[str | None, typer.Option(help="To rank by. Default: gt_loc, pxap or miou.")] = None,
    parallel: Annotated[int | None, typer.Option(min=1, help="Trials at a time. Default: as many as fit.")] = None,
    config: Config = None,
    dry_run: DryRun = False,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Train and score a recipe at many settings. The same command again resumes."""
    call_api("sweep", locals(), _table_lines)


def show_table(result: Result, form: str, as_json: bool) -> None:
    from orchestrator.reports import tables

    show(result, as_json, _table_lines if form == "text" else tables.FORMATS[form][1](result).rstrip("\n"))


def compare(
    runs: Annotated[list[str], typer.Argument(help="Runs, sweeps or saved scores, or patterns such as 'ltg-*'.")],
    metrics: Annotated[str, typer.Option(help="The scores to show, with commas. Default: the usual ones.")] = "",
    form: Form = "text",
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Print runs' scores side by side, with the mean and spread over seeds."""
    from orchestrator.reports import comparison
    from orchestrator.workspace import Workspace

    show_table(comparison.compare(runs, Workspace.at(workspace), metrics.replace(",", " ").split()), form, as_json)

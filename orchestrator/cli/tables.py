"""A job script that trains several recipes, and sets their scores beside a paper's."""

import sys
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from data_prep.errors import UserError
from orchestrator.cli import main
from orchestrator.cli.options import Json, Settings, WorkspaceAddress, parse_settings
from orchestrator.cli.sweeps import Form, show_table
from wsl_models.runtime.process import claim_process

Reported = Mapping[str, Mapping[str, Sequence[float | None]]]
"""For each benchmark and each method, its figures."""


def table_job(recipes: Sequence[str], settings: Sequence[str], metrics: Sequence[str], reported: Reported) -> None:
    """Each row is an ordinary run, so the same command resumes."""
    app, first = typer.Typer(add_completion=False, rich_markup_mode=None), next(iter(reported))

    @app.command(help=sys.modules["__main__"].__doc__)
    def table(
        given: Settings = None,
        data: Annotated[str, typer.Option(help="A dataset's name or address.")] = first,
        paper: Annotated[
            str | None, typer.Option(help="Whose reported figures. Default: by the dataset's name.")
        ] = None,
        more: Annotated[
            list[str] | None, typer.Option("--with", help="A run or saved scores, for another row.")
        ] = None,
        form: Form = "text",
        workspace: WorkspaceAddress = None,
        as_json: Json = False,
    ) -> None:
        from orchestrator import api
        from orchestrator.reports.comparison import compare
        from orchestrator.workspace import Workspace

        claim_process()
        paper = paper or next((name for name in reported if name in data.rpartition("/")[2].lower()), None)
        if paper and paper not in reported:
            raise UserError(f"The paper has no {paper!r}. Choose from: {', '.join(reported)}.")
        changes: dict[str, Any] = parse_settings(settings) | parse_settings(given)
        runs = [api.train(recipe, data, changes, workspace=workspace).run for recipe in recipes]
        result = compare([*runs, *(more or ())], Workspace.at(workspace), [*metrics, "gt_loc"])
        for name, figures in reported[paper].items() if paper else ():
            result["reported"][name] = {
                m: value for m, value in zip(metrics, figures, strict=True) if value is not None
            }
        show_table(result, form, as_json)

    main(commands=app)

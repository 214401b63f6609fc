"""Commands about all that a workspace holds: ls and rm."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from data_prep.errors import UserError
from orchestrator.cli.options import Json, WorkspaceAddress
from orchestrator.cli.output import Result, in_bytes, show, table

if TYPE_CHECKING:
    from orchestrator.runs.inventory import Item

NAMES_HELP = "Names, or patterns such as 'old-*'. A kind may come first, as in runs/a or datasets/."


def _by_kind(items: list[Item]) -> Result:
    from orchestrator.runs.inventory import KINDS

    return {kind: [item.as_dict() for item in items if item.kind == kind] for kind in KINDS}


def _lines(result: Result) -> Iterator[str]:
    for kind, items in result.items():
        rows = [
            (
                one["name"],
                one["state"],
                one["about"],
                f"{one['metric']} {one['score']:.1f}" if one["metric"] else "",
                in_bytes(one["bytes"]),
            )
            for one in items
        ]
        yield from [f"{kind}/ ({len(rows):,})", *table(rows, left=3)] if rows else ()
    sizes = [one["bytes"] for items in result.values() for one in items]
    yield f"In all: {in_bytes(sum(sizes))}" if sizes else "Nothing."


def ls(
    names: Annotated[list[str] | None, typer.Argument(help=NAMES_HELP)] = None,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """List the datasets, runs, sweeps, saved scores and feature caches, with their states, scores and sizes."""
    from orchestrator.runs.inventory import KINDS, Inventory
    from orchestrator.workspace import Workspace

    inventory = Inventory(Workspace.at(workspace))
    found = {item.key: item for name in names or [f"{kind}/" for kind in KINDS] for item in inventory.named(name)}
    show(_by_kind([found[key] for key in sorted(found)]), as_json, _lines)


def rm(
    names: Annotated[list[str] | None, typer.Argument(help=NAMES_HELP)] = None,
    caches: Annotated[
        bool, typer.Option("--caches", help="Also the feature caches that no run is left to use.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Remove datasets, runs, sweeps, saved scores or caches, with their MLflow runs."""
    from orchestrator.reports.display import printable
    from orchestrator.runs.inventory import Inventory
    from orchestrator.runs.removal import choose, remove
    from orchestrator.workspace import Workspace

    if not names and not caches:
        raise UserError("Name what to remove, or add --caches. `wslab ls` lists what there is.")
    result = _by_kind(items := choose(inventory := Inventory(Workspace.at(workspace)), names or (), caches))
    if dry_run or not items:
        return show(result, as_json, _lines)
    typer.echo(printable("\n".join(["This goes, with its MLflow runs:", *_lines(result)])), err=True)
    if not (yes or (sys.stdin.isatty() and typer.confirm("Remove it?", err=True))):
        raise UserError("Nothing was removed. To remove it without being asked, add --yes.")
    remove(inventory, items)
    show(result, as_json, f"Removed: {len(items):,}")

"""Options that several commands have."""

from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from data_prep.errors import UserError

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
WORKSPACE_HELP = "A folder or s3:// URL. Default: $WSLAB_WORKSPACE, or ./wslab-workspace."
WorkspaceAddress = Annotated[str | None, typer.Option("--workspace", help=WORKSPACE_HELP)]
DATASET_HELP = "A name in the workspace, a folder, or an s3:// URL."
DatasetArgument = Annotated[str, typer.Argument(help=DATASET_HELP)]
DatasetOption = Annotated[str, typer.Option("--data", help=DATASET_HELP)]
SplitOption = Annotated[str | None, typer.Option(help="Default: the split whose role is score.")]
RecipeArgument = Annotated[str, typer.Argument(help="See `wslab recipes`. Or your own method: FILE.py:Class.")]
RunArgument = Annotated[str, typer.Argument(help="A run's name, or its folder.")]
Settings = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="See `wslab recipes RECIPE`.")]
TAGS_HELP = "A table of tags, or a COCO file, that is not beside the photos."
Tags = Annotated[str | None, typer.Option(help=TAGS_HELP)]
LAYOUT_HELP = "wsol, cub, voc, coco, imagenet, table, yolo or folders. Default: the first that fits."
Layout = Annotated[str | None, typer.Option(help=LAYOUT_HELP)]
TagColumn = Annotated[str | None, typer.Option(help="A table's column of tags, by name or number; or several.")]
TagSeparator = Annotated[str | None, typer.Option(help="What stands between two tags, such as ';' or space.")]
NONE_HELP = "The folders and tags that mean no object, with commas. Default: good, healthy, empty and the like."
NoneNames = Annotated[str | None, typer.Option(metavar="NAMES", help=NONE_HELP)]
MIN_SCORE_HELP = "Leave out objects that score less, from 0 to 1. The default keeps out what is nearly always wrong."
MinScore = Annotated[float | None, typer.Option(help=MIN_SCORE_HELP)]
Config = Annotated[str | None, typer.Option(metavar="FILE", help="Settings in YAML. Any KEY=VALUE wins over it.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show the settings, steps, workers and cache size.")]
Save = Annotated[str | None, typer.Option(metavar="NAME", help="Keep the scores under this name, for `compare`.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], typer.Option()]


def parse_settings(arguments: Sequence[str] | None) -> dict[str, str]:
    settings: dict[str, str] = {}
    for argument in arguments or ():
        key, equals, value = argument.partition("=")
        if not equals:
            raise UserError(f"{argument!r} is not a setting. Write key=value, with no spaces round the `=`.")
        if settings.setdefault(key, value) != value:
            raise UserError(f"{key} is given twice, as {settings[key]} and {value}. Keep one.")
    return settings

"""Commands for people with photos: label, predict and export."""

import itertools
import os
import re
from collections.abc import Iterator
from typing import Annotated

import typer

from orchestrator.cli.options import (
    Config,
    Device,
    DryRun,
    Json,
    Layout,
    MinScore,
    NoneNames,
    RunArgument,
    Settings,
    TagColumn,
    Tags,
    TagSeparator,
    WorkspaceAddress,
)
from orchestrator.cli.output import EXAMPLES, Result, call_api

Out = Annotated[str, typer.Option(help="The folder for coco.json and report.html. Your own files in it are safe.")]
FORMATS_HELP = "Also write coco-boxes, yolo, yolo-polygons, voc, label-studio, or all."
Formats = Annotated[list[str] | None, typer.Option("--format", help=FORMATS_HELP)]
CORRECTIONS_HELP = "What report.html saved, or COCO, YOLO or VOC for some photos. DIR keeps them, and the model learns."


def _lines(result: Result) -> Iterator[str]:
    yield f"Found {result['objects']:,} objects in {result['photos']:,} photos, of which {result['empty']:,} have none."
    if result["too_faint"]:
        yield f"Left out, as they score under --min-score: {result['too_faint']:,}"
    if tag_issues := result["likely_wrong_tags"]:
        yield f"Likely wrong tags, which the report shows: {len(tag_issues):,}"
    if doubts := result.get("doubtful_classes"):
        yield f"Classes whose labels should not be trusted, which the report lists: {len(doubts):,}"
        yield from (f"  {doubt['name']}: {doubt['cause']}. {doubt['remedy']}." for doubt in doubts[:EXAMPLES])
    if skipped := result["skipped"]:
        yield f"Skipped, as they cannot be read: {len(skipped):,}"
        yield from (f"  {item['photo']}: {item['cause']}" for item in skipped[:EXAMPLES])
    yield from (f"{result['out']}/{file}" for file in result["files"])
    if "recipe" in result:
        yield "To improve them: correct some photos in report.html, save, and add --corrections FILE."
        yield f"For other photos: wslab predict {result['run']!r} IMAGES --out DIR"


def label(
    photos: Annotated[str, typer.Argument(help="A folder with a folder for each class, or a CSV of images and tags.")],
    out: Out,
    settings: Settings = None,
    tags: Tags = None,
    layout: Layout = None,
    tag_column: TagColumn = None,
    tag_separator: TagSeparator = None,
    none: NoneNames = None,
    formats: Formats = None,
    corrections: Annotated[str | None, typer.Option(metavar="FILE", help=CORRECTIONS_HELP)] = None,
    min_score: MinScore = None,
    recipe: Annotated[str | None, typer.Option(help="Another recipe than the default, which suits any photos.")] = None,
    name: Annotated[str | None, typer.Option(help="Of the run. Default: the folder's, and a hash.")] = None,
    config: Config = None,
    dry_run: DryRun = False,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Tagged photos in, boxes and masks out."""
    call_api("label", locals(), _lines)


def predict(
    run: RunArgument,
    images: Annotated[list[str], typer.Argument(help="Files, folders, or a dataset; and any KEY=VALUE.")],
    out: Out,
    formats: Formats = None,
    min_score: MinScore = None,
    split: Annotated[str | None, typer.Option(help="Of a dataset. Default: all.")] = None,
    device: Device = "auto",
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Find a trained run's objects in untagged photos."""
    settings = list(filter(_is_setting, images))
    images = list(itertools.filterfalse(_is_setting, images))
    call_api("predict", locals(), _lines)


def _is_setting(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z_]+=.*", text)) and not os.path.exists(text.partition("/")[0])


def export(
    run: RunArgument,
    out: Annotated[str, typer.Option(help="The ONNX file to write.")],
    settings: Settings = None,
    size: Annotated[tuple[int, int] | None, typer.Option(metavar="W H", help="Where photos keep their shape.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the file if it exists.")] = False,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Write a run's network as ONNX, with its classes and preprocessing."""
    call_api("export", locals(), lambda result: [f"Wrote {result['file']}."])

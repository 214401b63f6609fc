"""Commands that need no model: pack, verify and score."""

import dataclasses
from typing import Annotated, Literal

import typer

from data_prep.errors import UserError
from orchestrator.cli.options import (
    DATASET_HELP,
    DatasetArgument,
    Json,
    Layout,
    NoneNames,
    Save,
    SplitOption,
    TagColumn,
    Tags,
    TagSeparator,
    WorkspaceAddress,
)
from orchestrator.cli.output import call_api, damage_lines, object_lines, score_lines, show, summary_lines


def pack(
    source: Annotated[str, typer.Argument(help="A folder, an s3:// URL, a table of images and tags, or a COCO file.")],
    dataset: DatasetArgument,
    format: Layout = None,
    tags: Tags = None,
    tag_column: TagColumn = None,
    tag_separator: TagSeparator = None,
    none: NoneNames = None,
    year: Annotated[str | None, typer.Option(help="The VOC or COCO edition, where the folder has several.")] = None,
    max_side: Annotated[int | None, typer.Option(min=16, help="Shrink larger images, with their annotations.")] = None,
    select: Annotated[float | None, typer.Option(help="Make a select split of this share of annotated images.")] = None,
    skip_damaged: Annotated[bool, typer.Option("--skip-damaged", help="Leave out and record bad images.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a different dataset of this name.")] = False,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Pack images and their annotations into WebDataset shards."""
    call_api("pack", locals(), summary_lines)


def verify(dataset: DatasetArgument, workspace: WorkspaceAddress = None, as_json: Json = False) -> None:
    """Check every shard against the index, and name what is damaged."""
    from data_prep.dataset import verify as verifying
    from data_prep.dataset.reader import Dataset
    from orchestrator.reports.display import Display
    from orchestrator.workspace import Workspace

    found = Dataset(Workspace.at(workspace).dataset(dataset))
    with Display() as report:
        damaged = verifying.verify(found, report)
    result = {"dataset": str(found.location), "samples": len(found.index)}
    show(result | {"damaged": [dataclasses.asdict(damage) for damage in damaged]}, as_json, damage_lines)
    if damaged:
        names = ", ".join(damage.shard for damage in damaged)
        raise UserError(f"{found.location} has damaged shards: {names}. Restore them, or pack again.")


def score(
    truth: Annotated[str | None, typer.Option(help="True objects: COCO JSON, YOLO, VOC, or a dataset.")] = None,
    labels: Annotated[str | None, typer.Option(help="The objects to score against it, such as coco.json.")] = None,
    skip_corrected: Annotated[
        bool, typer.Option("--skip-corrected", help="Leave out the photos that you corrected.")
    ] = False,
    data: Annotated[str | None, typer.Option(help=f"For --maps. {DATASET_HELP}")] = None,
    maps: Annotated[
        str | None, typer.Option(help="A folder with IMAGE_NAME.png or IMAGE_NAME.npy for each image.")
    ] = None,
    split: SplitOption = None,
    kind: Annotated[
        Literal["maps", "masks"] | None, typer.Option(help="Default: masks for VOC and COCO, and score maps otherwise.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(min=0, max=0.995, help="The model's own, for gt_loc.")] = None,
    predictions: Annotated[str | None, typer.Option(help="A CSV of image,class,class,... for Top-k Loc.")] = None,
    contours: Annotated[Literal["largest", "all", "merged"], typer.Option(help="For *_loc_max.")] = "largest",
    save: Save = None,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Score anyone's objects against a truth, their maps by the WSOL protocol, or their masks by mIoU."""
    if truth and labels and not (data or maps or kind or predictions or threshold is not None):
        names = "truth", "labels", "split", "skip_corrected", "save", "workspace", "as_json"
        return call_api("score", {name: value for name, value in locals().items() if name in names}, object_lines)
    if not (data and maps) or truth or labels or skip_corrected:
        raise UserError("Give --truth and --labels to score objects, or --data and --maps to score maps or masks.")

    from orchestrator.commands.score import score_files
    from orchestrator.reports.display import Display
    from orchestrator.workspace import Workspace

    with Display() as report:
        result = score_files(
            data, split, maps, kind, threshold, predictions, contours, save, Workspace.at(workspace), report
        )
    show(result, as_json, score_lines)

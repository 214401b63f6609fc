"""Commands that need no model: pack, verify and score."""

import dataclasses
from typing import Annotated, Literal

import typer

from data_prep.errors import UserError
from orchestrator.cli.options import DatasetArgument, DatasetOption, Json, SplitOption, WorkspaceAddress
from orchestrator.cli.output import damage_lines, score_lines, show, summary_lines


def pack(
    source: Annotated[str, typer.Argument(help="A folder, an s3:// URL, or a CSV or TSV of images and tags.")],
    dataset: DatasetArgument,
    layout: Annotated[
        str | None, typer.Option("--format", help="wsol, cub, voc, coco, imagenet, table or folders.")
    ] = None,
    year: Annotated[str | None, typer.Option(help="The VOC or COCO edition, where the folder has several.")] = None,
    max_side: Annotated[int | None, typer.Option(min=16, help="Shrink larger images, with their annotations.")] = None,
    select: Annotated[
        float | None, typer.Option(min=0.001, max=0.9, help="Make a select split of this share of annotated images.")
    ] = None,
    skip_damaged: Annotated[bool, typer.Option("--skip-damaged", help="Leave out and record bad images.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a different dataset of this name.")] = False,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Pack images and their annotations into WebDataset shards."""
    from data_prep.pack import PackOptions
    from data_prep.storage import locate
    from data_prep.summary import summarise
    from orchestrator.display import Display
    from orchestrator.packing import pack_anywhere
    from orchestrator.workspace import Workspace

    options = PackOptions(layout, year, max_side, select, skip_damaged, replace)
    with Display() as display:
        packed = pack_anywhere(locate(source), dataset, options, Workspace.at(workspace), display.progress)
    show(summarise(packed), as_json, summary_lines)


def verify(dataset: DatasetArgument, workspace: WorkspaceAddress = None, as_json: Json = False) -> None:
    """Check every shard against the index, and name what is damaged."""
    from data_prep import verify as verifying
    from data_prep.reader import Dataset
    from orchestrator.display import Display
    from orchestrator.workspace import Workspace

    found = Dataset(Workspace.at(workspace).dataset(dataset))
    with Display() as display:
        damaged = verifying.verify(found, display.progress)
    result = {"dataset": str(found.location), "samples": len(found.index)}
    show(result | {"damaged": [dataclasses.asdict(damage) for damage in damaged]}, as_json, damage_lines)
    if damaged:
        names = ", ".join(damage.shard for damage in damaged)
        raise UserError(f"{found.location} has damaged shards: {names}. Restore them, or pack again.")


def score(
    data: DatasetOption,
    maps: Annotated[str, typer.Option(help="A folder with IMAGE_NAME.png or IMAGE_NAME.npy for each image.")],
    split: SplitOption = None,
    kind: Annotated[
        Literal["maps", "masks"] | None, typer.Option(help="Default: masks for VOC and COCO, and score maps otherwise.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(min=0, max=0.995, help="The model's own, for gt_loc.")] = None,
    predictions: Annotated[str | None, typer.Option(help="A CSV of image,class,class,... for Top-k Loc.")] = None,
    contours: Annotated[
        Literal["largest", "all", "merged"], typer.Option(help="For the *_loc_max scores.")
    ] = "largest",
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Score anyone's maps by the WSOL protocol, or their masks by mIoU, with no model."""
    from data_prep.reader import Dataset
    from data_prep.storage import locate
    from orchestrator.display import Display
    from orchestrator.workspace import Workspace
    from wsl_models.metrics.map_files import count_maps, read_predictions
    from wsl_models.metrics.mask_files import count_masks
    from wsl_models.metrics.scores import report
    from wsl_models.metrics.segmentation import report_masks

    dataset = Dataset(Workspace.at(workspace).dataset(data))
    scored = dataset.split(split or dataset.name_of("score"))
    info, names = dataset.manifest.splits[scored.name], dataset.class_names
    as_masks = kind == "masks" if kind else info.with_masks and dataset.manifest.layout != "wsol"
    if not (info.with_masks if as_masks else info.annotated):
        raise UserError(f"The split {scored.name} has nothing to score these against. Choose another --split.")
    with Display() as display:
        if as_masks:
            result = report_masks(count_masks(locate(maps), scored, len(names), display.progress), scored.name, names)
        else:
            ranked = read_predictions(locate(predictions), dataset, scored) if predictions else None
            result = report(
                count_maps(locate(maps), scored, ranked, display.progress), scored.name, contours, threshold
            )
    show({"dataset": str(dataset.location), **result}, as_json, score_lines)

"""Commands for people with photos: label, predict and export."""

import os
import re
from collections.abc import Iterator
from typing import Annotated, Literal

import typer

from data_prep.errors import UserError
from orchestrator.cli.options import Device, Json, RunArgument, ScoringSettings, WorkspaceAddress
from orchestrator.cli.output import EXAMPLES, Result, show

Out = Annotated[str, typer.Option(help="The folder for coco.json and report.html. Your own files in it are safe.")]
Formats = Annotated[
    list[str] | None,
    typer.Option("--format", help="Also write coco-boxes, yolo, yolo-polygons, voc, label-studio, or all."),
]


def _lines(result: Result) -> Iterator[str]:
    yield f"Found {result['objects']:,} objects in {result['photos']:,} photos, of which {result['empty']:,} have none."
    if doubts := result["likely_wrong_tags"]:
        yield f"Likely wrong tags, which the report shows: {len(doubts):,}"
    if skipped := result["skipped"]:
        yield f"Skipped, as they cannot be read: {len(skipped):,}"
        yield from (f"  {item['photo']}: {item['cause']}" for item in skipped[:EXAMPLES])
    yield from (f"{result['out']}/{file}" for file in result["files"])
    if "recipe" in result:
        yield f"For other photos: wslab predict {result['run']!r} IMAGES --out DIR"


def label(
    photos: Annotated[str, typer.Argument(help="A folder with a folder for each class, or a CSV of images and tags.")],
    out: Out,
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="The recipe's settings.")
    ] = None,
    tags: Annotated[str | None, typer.Option(help="A CSV of tags that is not beside the photos.")] = None,
    formats: Formats = None,
    recipe: Annotated[
        Literal["trilite", "segment"] | None, typer.Option(help="Default: segment if any photo has several tags.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Of the run. Default: the folder's, and a hash.")] = None,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Tagged photos in, boxes and masks out."""
    from data_prep.storage import locate
    from orchestrator import label as labelling
    from orchestrator.display import Display
    from orchestrator.recipes import parse_settings
    from orchestrator.results import Destination
    from orchestrator.workspace import Workspace

    changes, destination = parse_settings(settings or []), Destination(out, formats or [])
    source, table, space = locate(photos), locate(tags) if tags else None, Workspace.at(workspace)
    with Display() as display:
        result = labelling.label(source, table, destination, recipe, name, changes, space, display)
    show(result, as_json, _lines)


def predict(
    run: RunArgument,
    images: Annotated[
        list[str], typer.Argument(help="Files, folders, or a dataset; and any KEY=VALUE, such as test_size.")
    ],
    out: Out,
    formats: Formats = None,
    split: Annotated[str | None, typer.Option(help="Of a dataset. Default: all.")] = None,
    device: Device = "auto",
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Find a trained run's objects in untagged photos."""
    from orchestrator.display import Display
    from orchestrator.photo_sets import find_photos
    from orchestrator.recipes import parse_settings
    from orchestrator.results import Destination
    from orchestrator.workspace import Workspace

    typed = [text for text in images if re.fullmatch(r"[a-z_]+=[^/]*", text) and not os.path.exists(text)]
    if len(typed) == len(images):
        raise UserError("No images are given. Name files, folders or a dataset.")
    space, destination = Workspace.at(workspace), Destination(out, formats or [])
    photos = find_photos([text for text in images if text not in typed], split, space)

    from orchestrator import predict as prediction

    with Display() as display:
        result = prediction.predict(run, photos, destination, device, parse_settings(typed), space, display)
    show(result, as_json, _lines)


def export(
    run: RunArgument,
    out: Annotated[str, typer.Option(help="The ONNX file to write.")],
    settings: ScoringSettings = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the file if it exists.")] = False,
    workspace: WorkspaceAddress = None,
    as_json: Json = False,
) -> None:
    """Write a run's network as ONNX, with its classes and preprocessing."""
    from data_prep.storage import locate
    from orchestrator.recipes import parse_settings

    file, changes = locate(out), parse_settings(settings or []) | {"precision": "fp32"}
    if any(file.walk()) or (file.exists() and not replace):
        raise UserError(f"{file} exists. Give another file, or add --replace.")

    from orchestrator.predictor import Predictor
    from wsl_models.onnx_export import description, to_onnx

    finder = Predictor.of(run, workspace, "cpu", **changes).finder
    file.write(to_onnx(finder))
    show({"file": str(file), **description(finder)}, as_json, lambda _: iter([f"Wrote {file}."]))

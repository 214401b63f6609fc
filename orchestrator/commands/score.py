"""`score`: anyone's maps or masks, from files."""

from typing import Any

from data_prep.dataset.reader import Dataset
from data_prep.errors import UserError
from data_prep.events import Reporter
from data_prep.storage import locate
from orchestrator.runs.results import Result
from orchestrator.workspace import Workspace
from wsl_models.metrics.map_files import count_maps, read_predictions
from wsl_models.metrics.mask_files import count_masks
from wsl_models.metrics.scores import report_boxes
from wsl_models.metrics.segmentation import report_masks


def score_files(
    data: str,
    split: str | None,
    maps: str,
    kind: str | None,
    threshold: float | None,
    predictions: str | None,
    contours: str,
    save: str | None,
    workspace: Workspace,
    report: Reporter,
) -> dict[str, Any]:
    dataset = Dataset(workspace.dataset(data))
    saved = Result(
        save or "",
        str(locate(maps)),
        save or "",
        workspace.reference(dataset.location),
        dataset.manifest.digest,
        {},
        {},
    )
    if save:
        saved.require_room(workspace)
    scored = dataset.split(split or dataset.name_of("score"))
    info, names = dataset.manifest.splits[scored.name], dataset.class_names
    as_masks = kind == "masks" if kind else info.with_masks and dataset.manifest.layout != "wsol"
    if not (info.with_masks if as_masks else info.annotated):
        raise UserError(f"The split {scored.name} has nothing to score these against. Choose another --split.")
    if as_masks:
        result = report_masks(count_masks(locate(maps), scored, len(names), report), scored.name, names)
    else:
        ranked = read_predictions(locate(predictions), dataset, scored) if predictions else None
        result = report_boxes(count_maps(locate(maps), scored, ranked, report), scored.name, contours, threshold)
    if save:
        saved.save(workspace, result)
    return {"dataset": str(dataset.location), **result}

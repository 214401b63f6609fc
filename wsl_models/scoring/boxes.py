"""Scoring any method that gives a foreground map, by the WSOL protocol."""

import csv
import io
from typing import Any

import numpy as np

from data_prep.dataset.manifest import SplitInfo
from data_prep.dataset.reader import Split
from data_prep.errors import UserError
from data_prep.events import Note, with_progress
from data_prep.images import decode
from data_prep.storage import Location
from wsl_models.context import RunContext
from wsl_models.inference.prediction import Prediction
from wsl_models.inference.regions import bridged
from wsl_models.inference.tasks import LocalizationPipeline
from wsl_models.metrics.counts import Counts, count_image
from wsl_models.metrics.mask_files import mask_names
from wsl_models.metrics.scores import report_boxes
from wsl_models.runtime.distributed import core_map
from wsl_models.scoring import pictures
from wsl_models.scoring.base import NO_OUTPUTS, Outputs, Scorer

PREDICTIONS = "predictions.csv"
BOX_METRICS = "gt_loc gt_loc_max max_box_acc max_box_acc_v2 top1_loc top1_loc_max top5_loc top5_loc_max"


def _write_predictions(
    file: Location, split: Split, names: list[str], context: RunContext, mine: dict[int, list[int]]
) -> None:
    ranks = sorted(item for some in context.group.gather(mine) for item in some.items())
    if context.group.rank == 0:
        csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(
            [split.name_at(row), *(names[at] for at in ranked)] for row, ranked in ranks
        )
        file.write(text.getvalue().encode())


def count_boxes(
    pipeline: LocalizationPipeline, context: RunContext, split: Split, title: str, outputs: Outputs = NO_OUTPUTS
) -> Counts:
    """Over all workers."""
    folder, files, ranks = outputs.pictures, mask_names(split) if outputs.maps else [], dict[int, list[int]]()
    threshold, rows = pipeline.thresholds["map"], np.arange(len(split))[context.group.share(len(split))]
    classify = context.dataset.class_names == pipeline.spec.class_names

    def count(item: tuple[int, Prediction]) -> Counts:
        row, one = item
        scores, truth = pipeline.foreground(pipeline.photo_to_refine_with(split, row), one).numpy(), split.truth(row)
        if one.features_BHWD is not None:
            scores = bridged(scores, threshold, one.features_BHWD.numpy())
        if folder and row < pictures.PICTURES:
            maps = dict(zip(pipeline.map_names, [scores, *one.maps_BKHW[1:].numpy()], strict=False))
            picture = pictures.of_boxes(decode(split.image(row), pictures.WIDTH), maps, threshold, truth)
            (folder / f"{split.name}-{row}.png").write(picture)
        ranked = one.logits_BC.topk(min(5, len(one.logits_BC))).indices.tolist() if classify else None
        if outputs.maps:
            with (outputs.maps / f"{files[row].removesuffix('.png')}.npy").writing() as file:
                np.save(file, scores)
            ranks[row] = ranked or []
        return count_image(row, scores, ranked, truth)

    batches = pipeline.split_views(context, split, rows, store=True)
    predictions = (one for views in batches for one in pipeline.predict(views).cpu().each())
    each = core_map(count, zip(rows.tolist(), predictions, strict=True))
    mine = sum(with_progress(each, context.report, title, len(split), len(rows)), Counts())
    if outputs.maps and classify:
        _write_predictions(outputs.maps / PREDICTIONS, split, pipeline.spec.class_names, context, ranks)
    return sum(context.group.gather(mine), Counts())


def score_boxes(pipeline: LocalizationPipeline, context: RunContext, split: Split, outputs: Outputs) -> dict[str, Any]:
    if outputs.masks or outputs.pseudo_labels:
        raise UserError("This run's maps have no classes, so it writes no masks. Train a recipe for masks.")
    if context.dataset.class_names != pipeline.spec.class_names:
        context.report(Note("The dataset's classes are not the model's, so only the class-free scores are given."))
    counts = count_boxes(pipeline, context, split, f"Scoring {split.name}", outputs)
    contours = getattr(pipeline.spec.config, "contours", "largest")
    return report_boxes(counts, split.name, contours, pipeline.thresholds["map"])


def _metrics(split: SplitInfo) -> list[str]:
    return BOX_METRICS.split() * bool(split.with_boxes) + ["pxap", "pixel_iou"] * bool(split.with_masks)


BOX_SCORER = Scorer(score_boxes, _metrics)

"""Scoring any method's separate objects against a split's boxes. The model sees no tag."""

from typing import Any

import numpy as np

from data_prep.dataset.reader import Split
from data_prep.events import with_progress
from wsl_models.context import RunContext
from wsl_models.inference.pipeline import Pipeline
from wsl_models.inference.prediction import Prediction
from wsl_models.metrics.objects import Matched, Scored, match, report_objects
from wsl_models.runtime.distributed import core_map


def score_objects(pipeline: Pipeline, context: RunContext, split: Split, min_score: float) -> dict[str, Any]:
    """A tagged image with no box is left out."""
    boxes, tags = (np.diff(split.rows[name].chunk(0).offsets.to_numpy()) for name in ("boxes", "tags"))
    wanted = np.flatnonzero((boxes > 0) | (tags == 0))
    rows = wanted[context.group.share(len(wanted))]

    def count(item: tuple[int, Prediction]) -> list[Matched]:
        size, _, true, _ = split.truth(row := item[0])
        objects = pipeline.objects(pipeline.photo_for_objects(split, row), size, item[1])
        found = [Scored(one.label, one.box, one.score) for one in objects if one.score >= min_score]
        return match(row, [Scored(box.label, box[:4], crowd=box.crowd or box.difficult) for box in true], found)

    batches = pipeline.split_views(context, split, rows, store=len(wanted) == len(split))
    predictions = (one for views in batches for one in pipeline.predict(views).cpu().each())
    each = core_map(count, zip(rows.tolist(), predictions, strict=True))
    mine = [
        one for some in with_progress(each, context.report, "Scoring objects", len(wanted), len(rows)) for one in some
    ]
    matched = [one for some in context.group.gather(mine) for one in some]
    return report_objects(matched, len(wanted), pipeline.spec.class_names)

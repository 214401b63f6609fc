"""Label Studio's own export: a list of tasks, each with what people submitted for it."""

import json
import math
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from data_prep.errors import UserError
from data_prep.geometry import RELATIVE
from data_prep.images import is_image_name
from data_prep.sources.annotations.types import AnnotatedPhoto, Annotation, Annotations, box_round
from data_prep.sources.lines import number
from data_prep.storage import Location

_NO_REGION = ("choices", "taxonomy", "textarea", "rating", "number", "datetime", "relation", "keypointlabels")


def _corners(value: dict[str, Any], aspect: float) -> list[float]:
    """A rectangle turns about its first corner."""
    x, y, width, height = (number(value[key]) for key in ("x", "y", "width", "height"))
    cos, sin = (part(math.radians(number(value.get("rotation") or 0))) for part in (math.cos, math.sin))
    steps = (0, 0), (width, 0), (width, height), (0, height)
    return [v for a, d in steps for v in (x + a * cos - d * sin / aspect, y + a * sin * aspect + d * cos)]


def _objects(results: list[dict[str, Any]]) -> Iterator[Annotation]:
    """Our own tasks give each object a box and an outline. Where there are both kinds, the boxes stand."""
    kinds = {str(result["type"]) for result in results}
    if others := kinds - {"rectanglelabels", "polygonlabels", *_NO_REGION}:
        raise ValueError(f"it has regions of the type {min(others)}, and only boxes and polygons with labels are read")
    kind = "rectanglelabels" if "rectanglelabels" in kinds else "polygonlabels"
    for result in (result for result in results if result["type"] == kind):
        value, aspect = (
            result["value"],
            number(result.get("original_width") or 1) / number(result.get("original_height") or 1),
        )
        points = map(number, np.ravel(value["points"])) if kind == "polygonlabels" else _corners(value, aspect)
        outline = (array("d", (point / 100 for point in points)),)
        yield Annotation(str(value[kind][0]), box_round(outline), outline if kind == "polygonlabels" else None)


def read(data: bytes, where: Location) -> Annotations:
    """A task's last annotation counts. Predictions and skipped tasks do not."""
    photos = []
    try:
        for task in json.loads(data):
            cells = task["data"]
            if done := [one for one in task.get("annotations", ()) if not one.get("was_cancelled")]:
                texts = [cells.get("name"), *cells.values()]
                name = next(text for text in texts if isinstance(text, str) and is_image_name(text))
                photos.append(AnnotatedPhoto(name, RELATIVE, list(_objects(done[-1]["result"]))))
    except (KeyError, IndexError, ValueError, TypeError, AttributeError, StopIteration, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error) or "a task names no image"
        raise UserError(
            f"{where} is neither COCO with its images and categories, nor Label Studio's JSON ({cause}). "
            "Export it as COCO."
        ) from None
    return Annotations(sorted({one.name for photo in photos for one in photo.objects}), photos)

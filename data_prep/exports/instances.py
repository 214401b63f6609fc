"""One object in a photo: its box, mask and outline."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_masks

from data_prep.geometry import Size

POLYGON_ERROR = 0.8
"""In pixels of the mask that a polygon is traced from."""


class Instance(NamedTuple):
    """One object, in the pixels of the upright original."""

    label: int
    score: float
    box: list[Any]
    """Pixel edges: x0, y0, x1, y1. They are whole numbers, unless the user drew them."""
    rle: dict[str, Any]
    """The mask, in COCO's compressed form."""
    polygons: list[list[float]]
    """An outline x, y, x, y, ... for each piece of the mask."""
    by_user: bool = False

    def mask(self) -> NDArray[np.bool_]:
        return np.asarray(coco_masks.decode(self.rle), bool)


def outline(inside: NDArray[np.bool_], size: Size, label: int, score: float) -> Instance:
    """An object from its mask, which may be smaller than the photo."""
    columns = np.asarray(cv2.transpose(inside.view(np.uint8)), np.uint8)  # COCO counts down the columns.
    if inside.shape != size[::-1]:
        columns = (cv2.resize(255 * columns, size[::-1], interpolation=cv2.INTER_LINEAR) > 127).view(np.uint8)
    rle = coco_masks.encode(columns.T)
    x, y, width, height = coco_masks.toBbox(rle).astype(int).tolist()
    scale, polygons = np.divide(size, inside.shape[::-1]), []
    for contour in cv2.findContours(inside.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if len(corners := cv2.approxPolyDP(contour, POLYGON_ERROR, closed=True)) > 2:
            polygons.append(((corners[:, 0] + 0.5) * scale).round(1).ravel().tolist())
    box = [x, y, x + width, y + height]
    polygons = polygons or [[box[at] for at in (0, 1, 2, 1, 2, 3, 0, 3)]]
    return Instance(label, score, box, {"size": rle["size"], "counts": rle["counts"].decode()}, polygons)

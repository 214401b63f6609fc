"""Drawing COCO's polygons and run-length encodings as one mask."""

import warnings
from array import array
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from data_prep.errors import BadFile
from data_prep.geometry import Size
from data_prep.limits import MAX_PIXELS
from data_prep.masks import IGNORE, Mask, Read

warnings.filterwarnings("ignore", message="__array__ implementation", module="pycocotools")


class Runs(NamedTuple):
    height: int
    width: int
    counts: str | array[int]


Outline = Runs | tuple["array[float]", ...]
"""Arrays take a quarter of the memory of the lists that JSON gives."""


def compact(segmentation: Any) -> Outline | None:
    if isinstance(segmentation, dict):
        counts = segmentation["counts"]
        height, width = map(int, segmentation["size"])
        return Runs(height, width, counts if isinstance(counts, str) else array("L", counts))
    return tuple(array("d", map(float, points)) for points in segmentation or () if len(points) >= 6) or None


@dataclass(frozen=True, slots=True)
class CocoShapes:
    frame: Size
    shapes: tuple[tuple[int | None, Outline], ...]
    """Each object's class and outline. With no class, the area is ignored."""

    @property
    def files(self) -> tuple[str, ...]:
        return ()

    def render(self, read: Read) -> Mask:
        """Smaller objects win overlaps, and crowds count as their class."""
        width, height = self.frame
        if not 0 < width * height <= MAX_PIXELS or width < 0:
            raise BadFile(f"its annotation gives it an impossible size, {width}x{height}")
        mask = np.zeros((height, width), np.uint16, order="F")
        try:
            encoded = [(label, encode(outline, self.frame)) for label, outline in self.shapes]
            for label, runs in sorted(encoded, key=lambda item: (item[0] is not None, -int(rle.area(item[1])))):
                np.copyto(mask, IGNORE if label is None else label + 1, where=rle.decode(runs).view(bool))
        except ValueError as error:
            raise BadFile(f"one of its segmentations cannot be drawn ({error})") from None
        return np.ascontiguousarray(mask)


def encode(outline: Outline, frame: Size, resize: bool = False) -> Any:
    """In COCO's compressed form. Runs must have the frame's size, unless they may be resized to it."""
    width, height = frame
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"its size, {width}x{height}, is impossible")
    if not isinstance(outline, Runs):
        if not all(np.abs(points).max() <= 4 * max(width, height) for points in outline):
            raise ValueError("a polygon lies far outside the image")
        return rle.merge(rle.frPyObjects([points.tolist() for points in outline], height, width))
    if (own := (outline.width, outline.height)) != frame:
        if not resize:
            raise ValueError(f"it is {outline.width}x{outline.height}, and the image {width}x{height}")
        resized = Image.fromarray(rle.decode(encode(outline, own))).resize(frame, Image.Resampling.NEAREST)
        return rle.encode(np.asfortranarray(resized))
    if isinstance(outline.counts, str):
        return {"size": [height, width], "counts": outline.counts}
    if sum(outline.counts) != width * height:
        raise ValueError("its runs do not add up to the image")
    return rle.frPyObjects({"size": [height, width], "counts": outline.counts.tolist()}, height, width)

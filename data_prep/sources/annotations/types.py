"""What every form of annotations is read into."""

from typing import Any, NamedTuple

import numpy as np

from data_prep.errors import BadFile
from data_prep.geometry import RELATIVE, Size
from data_prep.sources.layouts.coco_masks import Outline, Runs, encode

Edges = tuple[float, float, float, float]
"""x0, y0, x1, y1."""


class Annotation(NamedTuple):
    name: str
    """Of its class."""
    box: Edges
    outline: Outline | None = None
    score: float = 1
    crowd: bool = False
    """It is neither a hit nor a miss."""


class AnnotatedPhoto(NamedTuple):
    name: str
    frame: Size | None
    """The size that the objects were drawn at, or RELATIVE. None is the photo's own."""
    objects: list[Annotation]
    hash: str | None = None
    """Of the photo's file, where wslab wrote the entry. Only then does a photo with no object surely have none."""
    to_find: tuple[str, ...] = ()
    """Classes that the photo has, whose objects are left to the model."""
    by_user: bool = False

    def at_size(self, size: Size) -> AnnotatedPhoto:
        """Runs keep their own size."""
        if self.frame in (None, size):
            return self._replace(frame=size)
        scale = np.divide(size, self.frame or size)

        def scaled(points: Any) -> Any:
            return (np.reshape(points, (-1, 2)) * scale).ravel()

        def moved(one: Annotation) -> Annotation:
            outline = one.outline if isinstance(one.outline, Runs | None) else tuple(map(scaled, one.outline))
            return one._replace(box=tuple(scaled(one.box).tolist()), outline=outline)

        return self._replace(frame=size, objects=list(map(moved, self.objects)))

    @property
    def size(self) -> Size | None:
        return None if self.frame == RELATIVE else self.frame

    def rle(self, one: Annotation) -> Any:
        """An outline in COCO's compressed form. The photo must be `at_size`."""
        assert self.frame is not None
        assert one.outline is not None
        try:
            return encode(one.outline, self.frame, resize=True)
        except ValueError as error:
            raise BadFile(f"A mask of {self.name} cannot be drawn: {error}. Mend it, or export it again.") from None


class Annotations(NamedTuple):
    classes: list[str]
    photos: list[AnnotatedPhoto]


def box_round(outline: Outline) -> Edges:
    if isinstance(outline, Runs):
        from pycocotools import mask as coco_masks

        x, y, width, height = coco_masks.toBbox(encode(outline, (outline.width, outline.height))).tolist()
        return x, y, x + width, y + height
    points = np.concatenate(outline).reshape(-1, 2)
    (x0, y0), (x1, y1) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return x0, y0, x1, y1

"""What a model found in photos, as every export takes it."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_masks

from data_prep.geometry import Size
from data_prep.manifest import digest_of
from data_prep.parallel import thread_map
from data_prep.storage import Location

Value = TypeVar("Value")
POLYGON_ERROR = 0.8
"""In pixels of the mask that a polygon is traced from."""


class Found(NamedTuple):
    """One object, in the pixels of the upright original."""

    label: int
    score: float
    box: list[int]
    """Pixel edges: x0, y0, x1, y1."""
    rle: dict[str, Any]
    """The mask, in COCO's compressed form."""
    polygons: list[list[float]]
    """An outline x, y, x, y, ... for each piece of the mask."""

    def mask(self) -> NDArray[np.bool_]:
        return np.asarray(coco_masks.decode(self.rle), bool)


class Labelled(NamedTuple):
    row: int
    name: str
    size: Size
    objects: list[Found]
    """The most certain first."""
    tags: list[int] | None = None

    @property
    def certainty(self) -> float:
        """That of the least certain class's best object. With nothing found, it is 0."""
        return min({found.label: found.score for found in reversed(self.objects)}.values(), default=0)


class Doubt(NamedTuple):
    """A photo whose tags are likely wrong."""

    tag: int | None
    """The tag that it least seems to have."""
    instead: int


def outline(inside: NDArray[np.bool_], size: Size, label: int, score: float) -> Found:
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
    return Found(label, score, box, {"size": rle["size"], "counts": rle["counts"].decode()}, polygons)


@dataclass(frozen=True)
class Spool:
    """Labelled photos in files, so that memory need not hold them. They come back in the order of their rows."""

    folder: Location

    def add(self, photos: Sequence[Labelled]) -> None:
        if photos:
            (self.folder / f"{photos[0].row:010d}.part").write(json.dumps(photos).encode())

    def __iter__(self) -> Iterator[Labelled]:
        for path in sorted(entry.path for entry in self.folder.walk() if entry.path.endswith(".part")):
            for row, name, size, objects, tags in json.loads((self.folder / path).read()):
                yield Labelled(row, name, tuple(size), [Found(*item) for item in objects], tags)


@dataclass(frozen=True)
class Labels:
    folder: str
    """The name of the folder that photos' names start from."""
    classes: list[str]
    photos: Spool
    image: Callable[[int], bytes]
    """A row's file."""

    def each(self, function: Callable[[Labelled], Value]) -> list[Value]:
        return list(thread_map(function, self.photos))


def json_list(items: Iterable[Any]) -> Iterator[str]:
    """A JSON array in pieces, with an item on each line."""
    yield "["
    for at, item in enumerate(items):
        yield f"{',' * bool(at)}\n{json.dumps(item)}"
    yield "\n]"


def flat_names(photos: Iterable[Labelled]) -> dict[int, str]:
    """For each row, a plain file name with no folder or extension, that no other has in any letter case."""
    names = {photo.row: photo.name for photo in photos}
    stems = {
        row: re.sub(r"[^\w-]+", "_", posixpath.splitext(name)[0], flags=re.ASCII)[-150:] for row, name in names.items()
    }
    uses = Counter(stem.lower() for stem in stems.values())
    return {
        row: stem if uses[stem.lower()] == 1 else f"{stem}-{digest_of(names[row])[:10]}" for row, stem in stems.items()
    }

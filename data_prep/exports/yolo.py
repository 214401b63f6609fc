"""An Ultralytics YOLO dataset, of boxes or of polygons. It holds copies of the photos, which its loader may rewrite."""

import math

import numpy as np
import yaml
from numpy.typing import NDArray

from data_prep.exports.instances import Instance
from data_prep.exports.labels import LabelledPhoto, Labels
from data_prep.exports.writing import flat_names
from data_prep.images import plain_jpeg
from data_prep.serialization import digest_of
from data_prep.storage.output_folder import OutputFolder

VALIDATION_ONE_IN = 10
CORRECTED = "corrected.txt"
"""Lists the photos whose labels are the user's."""


def one_ring(polygons: list[list[float]]) -> NDArray[np.float64]:
    """YOLO has one polygon for an object, so its pieces are joined by lines of no width, at their nearest corners."""
    ring, *others = (np.reshape(polygon, (-1, 2)).astype(np.float64) for polygon in polygons)
    for other in others:
        here, there = divmod(int(np.square(ring[:, None] - other).sum(axis=2).argmin()), len(other))
        ring = np.concatenate([ring[: here + 1], other[there:], other[: there + 1], ring[here:]])
    return ring


def _line(found: Instance, photo: LabelledPhoto, polygons: bool) -> str:
    low, high = np.reshape(found.box, (2, 2))
    points = one_ring(found.polygons) if polygons else np.stack([(low + high) / 2, high - low])
    return " ".join([str(found.label), *(f"{value:.6f}" for value in (points / photo.size).ravel())]) + "\n"


def write(labels: Labels, out: OutputFolder, top: str, polygons: bool) -> None:
    names = flat_names(labels.photos)

    def one(photo: LabelledPhoto) -> tuple[str, str]:
        split = "train" if int(digest_of(photo.name), 16) % VALIDATION_ONE_IN else "val"
        out.write(f"{top}/images/{split}/{names[photo.row]}.jpg", plain_jpeg(labels.image(photo.row)))
        out.write(f"{top}/labels/{split}/{names[photo.row]}.txt", [_line(o, photo, polygons) for o in photo.objects])
        return split, f"./images/{split}/{names[photo.row]}.jpg\n" * photo.by_user

    written = labels.each(one)
    if corrected := [line for _, line in written if line]:
        out.write(f"{top}/{CORRECTED}", corrected)
    splits = sorted({split for split, _ in written})  # A handful of photos may all fall on one side.
    # Parsers differ on whether `08` and `1e3` are numbers, so every name is in quotes.
    quoted = (yaml.safe_dump(name, default_style='"', allow_unicode=True, width=math.inf) for name in labels.classes)
    lines = [f"train: images/{splits[0]}\n", f"val: images/{splits[-1]}\n", "names:\n"]
    out.write(f"{top}/data.yaml", [*lines, *(f"  {at}: {name}" for at, name in enumerate(quoted))])

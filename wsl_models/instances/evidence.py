"""A class's map in one photo, and its pieces. Boxes here are x0, y0, x1, y1, as shares of the photo's sides."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from data_prep.geometry import Size
from wsl_models.inference.regions import bridged

PIXELS_A_PATCH = 4
"""Along each side, in the maps that masks are compared with."""
MAX_PIECES = 24
SPECK = 0.002
"""A piece with under this share of the strongest one's evidence is noise."""
Map = NDArray[np.float32]
Box = NDArray[np.float64]


def resampled(values: Map, size: Size) -> Map:
    how = cv2.INTER_AREA if size[0] < values.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(values, size, interpolation=how), np.float32)


def box_overlaps(these_M4: Box, others_P4: Box) -> tuple[Box, Box]:
    """Of each of these boxes with each other: the IoU, and the share of it that lies in the other."""
    sides = np.minimum(these_M4[:, None, 2:], others_P4[:, 2:]) - np.maximum(these_M4[:, None, :2], others_P4[:, :2])
    areas_M, areas_P = ((each[:, 2:] - each[:, :2]).prod(axis=1).clip(1e-12) for each in (these_M4, others_P4))
    shared_MP = sides.clip(0).prod(axis=2)
    return shared_MP / (areas_M[:, None] + areas_P - shared_MP), shared_MP / areas_M[:, None]


def over_a_half(scores: Map) -> Map:
    """A faint map, raised until its peak is well inside its class."""
    return np.asarray((scores + 1e-20) / min(1, 1.5 * (float(scores.max()) + 1e-20)), np.float32)


class Evidence(NamedTuple):
    label: int
    scores: Map
    """From 0 to 1. Over a half is the class."""
    extent: Map | None
    """Of a detail, whose `scores` may show only its core: the same for how far it reaches."""
    certainty: float
    """That the photo has the class at all."""
    fine: Map | None = None
    """Of a subject: its map at more pixels, fitted to the photo's edges, with no gap bridged.

    SAM is prompted from `scores`, whose fuller pieces give more whole objects.
    """

    @classmethod
    def of_subject(cls, label: int, fine: Map, units_HWD: Tensor, certainty: float) -> Evidence:
        fine, (rows, columns, _) = over_a_half(fine), units_HWD.shape
        scores = over_a_half(resampled(fine, (PIXELS_A_PATCH * columns, PIXELS_A_PATCH * rows)))
        return cls(label, bridged(scores, 0.5, units_HWD.numpy()), None, certainty, fine)


class Piece(NamedTuple):
    inside: NDArray[np.bool_]
    box: Box
    scores: Map
    """The whole map that it is from."""


def pieces(scores: Map, level: float = 0.5) -> list[Piece]:
    """The connected regions over a level, the strongest first."""
    count, numbers, stats, _ = cv2.connectedComponentsWithStats((scores > level).view(np.uint8))
    masses = np.bincount(numbers.ravel().astype(int), (scores - level).ravel(), count)[1:]
    boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]) / np.tile(scores.shape[::-1], 2)
    strongest = [at + 1 for at in np.argsort(-masses)[:MAX_PIECES] if masses[at] >= SPECK * masses.max()]
    return [Piece(numbers == at, boxes[at], scores) for at in strongest]

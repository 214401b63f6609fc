"""Boxes from a score map at every threshold, and whether they hit. T thresholds, P predicted and G true boxes."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from data_prep.geometry import Box, Size
from wsl_models.metrics.protocol import FRAME, THRESHOLDS

CONTOURS = ("largest", "all")
IOU_PERCENTS = (30, 50, 70)
WHOLE_IMAGE = np.array([[0, 0, FRAME - 1, FRAME - 1]])


def frame_boxes(boxes: Sequence[Box], size: Size) -> NDArray[np.int64]:
    """True boxes in the protocol's frame, truncated. The nudge undoes rounding from an earlier change of frame."""
    edges = np.array([box[:4] for box in boxes], np.float64).reshape(-1, 4)
    return (edges * FRAME / (size * 2) + 1e-7).astype(np.int64)


def overlaps(predicted_P4: NDArray[np.int64], true_G4: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each predicted box's best IoU with a true one. Both ends of a box count as inside it."""

    def area(low: NDArray[np.int64], high: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.asarray((high - low + 1).clip(0).prod(axis=-1))

    one, other = predicted_P4[:, None], true_G4[None]
    both = area(np.maximum(one[..., :2], other[..., :2]), np.minimum(one[..., 2:], other[..., 2:]))
    either = area(one[..., :2], one[..., 2:]) + area(other[..., :2], other[..., 2:]) - both
    return np.asarray((both / either.clip(1)).max(axis=1))


def _rectangles(levels: NDArray[np.uint8], cut: int) -> list[Sequence[int]]:
    """Each contour's x, y, width and height, with the largest contour's first."""
    contours = cv2.findContours((levels > cut).view(np.uint8), cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)[0]
    if len(contours) > 1:
        contours = sorted(contours, key=cv2.contourArea, reverse=True)
    return [cv2.boundingRect(contour) for contour in contours] or [(0, 0, 0, 0)]


def _corners(rectangles: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    boxes = np.array(rectangles, np.int64)
    boxes[:, 2:] = np.minimum(boxes[:, :2] + boxes[:, 2:], FRAME - 1)
    return boxes


def largest_box(levels: NDArray[np.uint8], threshold: float) -> NDArray[np.int64]:
    return np.asarray(_corners(_rectangles(levels, int(threshold * int(levels.max()))))[0])


def box_hits(levels: NDArray[np.uint8], true_G4: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Hits by contour mode, IoU bar and threshold."""
    cuts_T = (THRESHOLDS * int(levels.max())).astype(np.int64)
    # Thresholds that keep the same pixels share one contour search, and so do both modes.
    dropped_T = np.cumsum(np.bincount(levels.ravel(), minlength=256))[cuts_T]
    _, firsts, search_T = np.unique(dropped_T, return_index=True, return_inverse=True)
    searches = [_rectangles(levels, cut) for cut in cuts_T[firsts].tolist()]
    starts = np.cumsum([0, *map(len, searches[:-1])])
    iou_P = overlaps(_corners([rectangle for search in searches for rectangle in search]), true_G4)
    best = np.stack([iou_P[starts], np.maximum.reduceat(iou_P, starts)])[:, search_T]
    return np.asarray(best[:, None] >= np.array(IOU_PERCENTS)[:, None] / 100)

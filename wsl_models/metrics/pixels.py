"""PxAP: the area under the pixel precision-recall curve."""

import cv2
import numpy as np
from numpy.typing import NDArray

from data_prep.masks import IGNORE, Mask
from wsl_models.metrics.protocol import FRAME, THRESHOLDS

EDGES = np.append(THRESHOLDS, [1.0, 2.0, 3.0])
BINS = len(EDGES) - 1


def frame_mask(mask: Mask) -> Mask:
    return np.asarray(cv2.resize(mask, (FRAME, FRAME), interpolation=cv2.INTER_NEAREST), np.uint16)


def pixel_histograms(scores: NDArray[np.float64], mask: Mask) -> NDArray[np.int64]:
    """The scores of the foreground's pixels and of the background's, in bins."""
    labels = frame_mask(mask)
    regions = ((labels > 0) & (labels != IGNORE), labels == 0)
    return np.stack([np.histogram(scores[region], EDGES)[0] for region in regions])


def average_precision(histograms: NDArray[np.int64]) -> float:
    foreground, background = histograms[:, ::-1]
    found = foreground.cumsum()
    precision = found / (found + background.cumsum()).clip(1)
    return float((precision * foreground).sum() / max(found[-1], 1))


def pixel_ious(histograms: NDArray[np.int64]) -> NDArray[np.float64]:
    """The foreground's IoU at each threshold."""
    found, wrong = histograms[:, ::-1].cumsum(axis=1)[:, ::-1]
    return np.asarray(found / (found[0] + wrong).clip(1))[: len(THRESHOLDS)]

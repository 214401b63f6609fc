"""The frame, thresholds and score maps of the WSOL protocol (Choe et al. 2020)."""

import cv2
import numpy as np
from numpy.typing import NDArray

FRAME = 224
THRESHOLDS = np.arange(0, 1, 0.005)


def normalise(scores: NDArray[np.generic]) -> NDArray[np.float64]:
    """Resize a map to the frame, and scale it to 0..1 by its own extremes. A constant map is all zeros."""
    values = np.ascontiguousarray(scores, np.float64)
    if not np.isfinite(values).all() or values.min() == values.max():
        return np.zeros((FRAME, FRAME))
    if values.shape != (FRAME, FRAME):
        values = np.asarray(cv2.resize(values, (FRAME, FRAME), interpolation=cv2.INTER_CUBIC), np.float64)
    return (values - values.min()) / (np.ptp(values) or 1)


def to_levels(scores: NDArray[np.float64]) -> NDArray[np.uint8]:
    return (scores * 255).astype(np.uint8)


def threshold_index(threshold: float) -> int:
    return int(np.abs(THRESHOLDS - threshold).argmin())

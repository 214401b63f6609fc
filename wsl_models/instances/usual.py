"""What a class's objects are usually like, by the best that a first round found.

M masks, N photos, T tags, K examples, C classes, D width.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from data_prep.dataset.reader import NO_TAG

PHOTOS_A_CLASS, OBJECTS_A_PHOTO = 32, 3
"""That give examples."""
SIZE_SPREAD, SHAPE_SPREADS = 0.3, np.array([0.25, 0.08, 0.08])
"""By which two objects' forms may differ and still be alike."""
RARE = 0.1
"""A form that is like no example is this much less common than an example's."""
Values = NDArray[np.float32]
Places = dict[int, dict[int, int]]
"""For each row that gives examples, its place among the photos of each class that it gives them to."""


class Form(NamedTuple):
    """A mask's size and shape, whichever way it is turned."""

    length: float
    """Of the least rectangle round it, as the log of its share of the photo's side."""
    width: float
    convexity: float
    """Its share of its convex hull."""
    squareness: float
    """That hull's share of the rectangle."""

    @classmethod
    def of(cls, inside: NDArray[np.bool_], pixel: NDArray[np.float64]) -> Form:
        """`pixel` is the width and height of one of the mask's."""
        outlines = cv2.findContours(inside.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        corners = (np.concatenate(outlines) + np.array([[0, 0], [1, 0], [0, 1], [1, 1]])).reshape(-1, 2)
        hull = cv2.convexHull((corners * pixel).astype(np.float32))
        (width, length), area = sorted(cv2.minAreaRect(hull)[1]), cv2.contourArea(hull)
        return cls(np.log(length), np.log(width), inside.sum() * pixel.prod() / area, area / (length * width))


def _sizes(forms_M4: Values) -> Values:
    return forms_M4[:, :2] / SIZE_SPREAD


def _shapes(forms_M4: Values) -> Values:
    return np.asarray(np.c_[forms_M4[:, 0] - forms_M4[:, 1], forms_M4[:, 2:]] / SHAPE_SPREADS)


def example_photos(tags_NT: NDArray[np.integer], seed: int) -> Places:
    """From each photo's tags, as a split gives them."""
    counts, places = Counter[int](), defaultdict[int, dict[int, int]](dict)
    for row in np.random.default_rng(seed).permutation(len(tags_NT)).tolist():
        for label in tags_NT[row].tolist():
            if label != NO_TAG and counts[label] < PHOTOS_A_CLASS:
                places[row][label], counts[label] = counts[label], counts[label] + 1
    return dict(places)


class Example(NamedTuple):
    score: float
    form_4: Values
    look_D: Values


class Usual(NamedTuple):
    weights_K: Values
    """The squares of the examples' scores, so that the sure ones count most. 0 where there is none."""
    forms_K4: Values
    look_D: Values
    """The examples' looks, added up by their weights."""

    def commonness(self, forms_M4: Values) -> tuple[Values, Values]:
        """Of each one's size, and of its shape: the log of how many examples are like it, over an example's count."""

        def among(these: Values, examples: Values) -> Values:
            alike = np.exp(-np.square(np.r_[examples, these][:, None] - examples).sum(axis=2) / 2) @ self.weights_K
            typical = np.average(alike[: len(examples)], weights=self.weights_K)
            return np.asarray(np.log(alike[len(examples) :] / typical + RARE), np.float32)

        return among(_sizes(forms_M4), _sizes(self.forms_K4)), among(_shapes(forms_M4), _shapes(self.forms_K4))


class UsualObjects(nn.Module):
    """Every class's, as a model stores them."""

    weights_CK: Tensor
    forms_CK4: Tensor
    looks_CD: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weights_CK", torch.zeros(classes, PHOTOS_A_CLASS * OBJECTS_A_PHOTO))
        self.register_buffer("forms_CK4", torch.zeros(*self.weights_CK.shape, len(Form._fields)))
        self.register_buffer("looks_CD", torch.zeros(classes, width))

    def add(self, label: int, place: int, examples: Sequence[Example]) -> None:
        """`place` is the photo's among its class's. Workers that take other photos can add up their buffers."""
        for at, (score, form_4, look_D) in enumerate(examples[:OBJECTS_A_PHOTO], start=place * OBJECTS_A_PHOTO):
            self.weights_CK[label, at], self.forms_CK4[label, at] = score**2, torch.from_numpy(form_4)
            self.looks_CD[label] += score**2 * torch.from_numpy(look_D)

    def of(self, label: int) -> Usual | None:
        usual = Usual(*(values[label].cpu().numpy() for values in (self.weights_CK, self.forms_CK4, self.looks_CD)))
        return usual if usual.weights_K.any() else None

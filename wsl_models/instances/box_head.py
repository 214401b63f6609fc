"""A small detector on the backbone's tokens: each patch says whether an object's centre is there, and gives its box.

B crops, C classes, D width, H and W patches, M objects. Boxes are shares of the photo's sides.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from wsl_models.instances.evidence import Box, box_overlaps

WIDTH, DILATIONS, DROPOUT = 64, (1, 2), 0.1
CROPS, CROP = 16, 14
"""In a step, and a crop's side in patches."""
NEAR_AN_OBJECT = 0.7
"""The share of the crops."""
RATE, DECAY, WARMUP = 3e-3, 0.05, 20
SPREAD, LEAST_SPREAD = 0.2, 0.5
"""Of an object's centre: as a share of its sides, and in patches."""
FAINT, MAX_PATCHES = 0.02, 300
APART, AGREEING = 0.3, 0.5
"""IoUs, under which two patches' boxes are of two objects, and over which they are averaged."""


def _centres(rows: int, columns: int) -> NDArray[np.float64]:
    """2, H, W: across and down."""
    return np.mgrid[:rows, :columns][::-1] + 0.5


@dataclass(frozen=True)
class Lesson:
    """One photo to learn from."""

    units_HWD: Tensor
    labels_M: NDArray[np.int64]
    boxes_M4: Box
    sure_M: NDArray[np.float64]
    """That each is an object."""
    weights_C: NDArray[np.float64]
    """How far it is to be believed on each class."""

    @functools.cached_property
    def _shapes(self) -> NDArray[np.float64]:
        """Each object's centre and sides, in patches."""
        low_M2, high_M2 = np.split(self.boxes_M4 * np.tile(self.units_HWD.shape[1::-1], 2), 2, axis=1)
        return np.hstack([(low_M2 + high_M2) / 2, np.maximum(high_M2 - low_M2, 0.1)])

    def crop(self, random: np.random.Generator) -> tuple[Tensor, NDArray[np.float64]]:
        """Its tokens, and its targets: each class's centres, then the way to the nearest, its sides, and a weight."""
        grid_2, middle_2 = np.array(self.units_HWD.shape[1::-1]), random.random(2)
        if len(self.labels_M) and random.random() < NEAR_AN_OBJECT:
            at = random.choice(np.flatnonzero(self.labels_M == random.choice(np.unique(self.labels_M))))
            middle_2 = (self._shapes[at, :2] + 0.6 * CROP * (middle_2 - 0.5)) / grid_2
        left, top = (middle_2 * grid_2 - CROP / 2).clip(0, (grid_2 - CROP).clip(0)).astype(int)
        units_HWD = self.units_HWD[top : top + CROP, left : left + CROP]
        targets = np.zeros((len(self.weights_C) + 5, *units_HWD.shape[:2]))
        if len(self.labels_M):
            centres_M2, sides_M2 = (part[..., None, None] for part in np.split(self._shapes, 2, axis=1))
            ways_M2HW = centres_M2 - (_centres(*units_HWD.shape[:2]) + np.reshape([left, top], (2, 1, 1)))
            spreads_M2 = np.maximum(SPREAD * sides_M2, LEAST_SPREAD)
            nearest_M2 = centres_M2 % 1 - 0.5  # The patch that holds an object's centre has a target of 1.
            near_MHW = np.exp(((nearest_M2**2 - ways_M2HW**2) / spreads_M2**2).sum(axis=1) / 2)
            for label in np.unique(self.labels_M):
                targets[label] = (near_MHW * self.sure_M[:, None, None])[self.labels_M == label].max(axis=0)
            weights_M = (
                self.sure_M**2 * self.weights_C[self.labels_M] / np.sqrt(2 * np.pi * spreads_M2.prod(axis=1).ravel())
            )
            weights_M1HW = (near_MHW * (near_MHW > 0.1) * weights_M[:, None, None])[:, None]
            each_M5HW = np.hstack([ways_M2HW, np.broadcast_to(sides_M2, ways_M2HW.shape), weights_M1HW])
            targets[-5:] = np.take_along_axis(each_M5HW, near_MHW.argmax(axis=0)[None, None], axis=0)[0]
        return units_HWD, targets


class BoxHead(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(width, WIDTH)
        self.context = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=step, dilation=step) for step in DILATIONS)
        self.outputs = nn.Conv2d(WIDTH, 5 + classes, 1)
        nn.init.zeros_(self.outputs.weight)
        self.outputs.bias = nn.Parameter(torch.tensor([-3.0, 0, 0, 1, 1, *[0] * classes]))

    def forward(self, units_BHWD: Tensor, inside_B1HW: Tensor | int = 1) -> tuple[Tensor, Tensor, Tensor]:
        """Each class's logit, the way to the centre, and the sides. Classes share a logit, and so teach each other."""
        hidden = functional.gelu(self.narrow(units_BHWD) * (units_BHWD.shape[3] / 2) ** 0.5).permute(0, 3, 1, 2)
        hidden = functional.dropout(hidden, DROPOUT, self.training)
        for layer in self.context:
            hidden = hidden + functional.gelu(layer(hidden * inside_B1HW))
        outputs = self.outputs(hidden)
        sides_B2HW = outputs[:, 3:5].clamp(-3, 4.5).exp()
        return outputs[:, 5:] + outputs[:, :1], outputs[:, 1:3] * sides_B2HW.sqrt(), sides_B2HW

    def _loss(self, lessons: Sequence[Lesson], random: np.random.Generator) -> Tensor:
        classes, device = self.outputs.out_channels - 5, self.narrow.weight.device
        units_BHWD = torch.zeros(len(lessons), CROP, CROP, self.narrow.in_features, device=device)
        known = np.zeros((len(lessons), classes + 6, CROP, CROP), np.float32)
        for at, lesson in enumerate(lessons):
            units_HWD, targets = lesson.crop(random)
            rows, columns = units_HWD.shape[:2]
            units_BHWD[at, :rows, :columns] = units_HWD
            known[at, :-1, :rows, :columns], known[at, -1, :rows, :columns] = targets, 1
        centres, true_ways, true_sides, weights, inside = (
            torch.from_numpy(known).to(device).split([classes, 2, 2, 1, 1], 1)
        )
        believed = inside * units_BHWD.new_tensor(np.array([lesson.weights_C for lesson in lessons]))[..., None, None]
        logits, ways, sides = self(units_BHWD, inside)
        errors = functional.binary_cross_entropy_with_logits(logits, centres, reduction="none")
        finding = (errors * (logits.sigmoid() - centres).abs() * believed).sum() / ((centres * believed).sum() + 1)
        misplaced = (
            2 * (ways - true_ways).abs() / true_sides.clamp(min=0.7) + (sides / true_sides.clamp(min=0.1)).log().abs()
        )
        return finding + (misplaced * weights).sum() / (weights.sum() + 1)

    def fit(self, kinds: Sequence[Sequence[Lesson]], steps: int, seed: int, on_step: Callable[[int], None]) -> None:
        """Each kind of lesson gives an equal share of the crops."""
        optimizer = torch.optim.AdamW(self.train().parameters(), RATE, weight_decay=DECAY, fused=True)
        random, kinds = np.random.default_rng(seed), [some for some in kinds if some]
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = RATE * min((step + 1) / WARMUP, 1 - step / steps)
            lessons = [some[at] for some in kinds for at in random.integers(len(some), size=CROPS // len(kinds))]
            self._loss(lessons, random).backward()
            optimizer.step()
            optimizer.zero_grad()
            on_step(step + 1)
        self.eval()

    @torch.no_grad()
    def detect(self, units_HWD: Tensor, labels: Sequence[int]) -> list[tuple[Box, NDArray[np.float64]]]:
        """Each class's boxes and their scores, the best first. There is at least one."""
        logits_CHW, ways_2HW, sides_2HW = (one[0].cpu() for one in self(units_HWD.to(self.narrow.weight)[None]))
        centres_2HW, halves_2HW = ways_2HW.numpy() + _centres(*units_HWD.shape[:2]), sides_2HW.numpy() / 2
        edges_N4 = np.vstack([centres_2HW - halves_2HW, centres_2HW + halves_2HW]).reshape(4, -1).T
        boxes_N4 = (edges_N4 / np.tile(units_HWD.shape[1::-1], 2)).clip(0, 1)
        return [_merged(boxes_N4, logits_CHW[label].sigmoid().flatten().double().numpy()) for label in labels]


def _merged(boxes_N4: Box, scores_N: NDArray[np.float64]) -> tuple[Box, NDArray[np.float64]]:
    order = np.argsort(-scores_N, kind="stable")[: np.clip((scores_N > FAINT).sum(), 1, MAX_PATCHES)]
    boxes_M4, scores_M = boxes_N4[order], scores_N[order]
    iou_MM, left_M, boxes, scores = box_overlaps(boxes_M4, boxes_M4)[0], np.ones(len(order), bool), [], []
    np.fill_diagonal(iou_MM, 1)
    for at in range(len(order)):
        if left_M[at]:
            boxes.append(np.average(boxes_M4, axis=0, weights=(scores_M**2 + 1e-12) * (iou_MM[at] > AGREEING) * left_M))
            scores.append(scores_M[at])
            left_M &= iou_MM[at] < APART
    return np.array(boxes), np.array(scores)

"""Pixel-adaptive refinement (PAR): scores spread between nearby pixels of like colour. K neighbours, C channels."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

DILATIONS = (1, 2, 4, 8, 12, 24)
OFFSETS = [(d * down, d * across) for d in DILATIONS for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across]
ROUNDS = 10
SPREAD = 0.3
DISTANCE_WEIGHT = 0.01


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear, to a height and width, for one image's maps or a batch's."""
    batched = maps if maps.ndim == 4 else maps[None].contiguous()
    return functional.interpolate(batched, tuple(size), mode="bilinear").view(*maps.shape[:-2], *size)


def _neighbours(values_CHW: Tensor) -> Iterator[Tensor]:
    reach, (height, width) = max(DILATIONS), values_CHW.shape[1:]
    padded = functional.pad(values_CHW[None], (reach,) * 4, mode="replicate")[0]
    for down, across in OFFSETS:
        yield padded[:, reach + down : reach + down + height, reach + across : reach + across + width]


def neighbour_weights(image_3HW: Tensor) -> Tensor:
    around_K3HW = torch.stack(list(_neighbours(image_3HW)))
    variance_3HW = (around_K3HW - around_K3HW.mean(dim=0)).square_().sum(dim=0) / (len(OFFSETS) - 1)
    unlike_KHW = ((around_K3HW - image_3HW) / (SPREAD * (variance_3HW.sqrt() + 1e-8))).square_().mean(dim=1)
    distance_K = image_3HW.new_tensor([math.hypot(*offset) for offset in OFFSETS])
    near_K = (-((distance_K / (SPREAD * distance_K.std())) ** 2)).softmax(dim=0)
    weights_KHW = (-unlike_KHW).softmax(dim=0) + DISTANCE_WEIGHT * near_K[:, None, None]
    return functional.threshold(weights_KHW, 1e-12, 0)  # Denormal numbers are very slow on CPUs.


def refine(image_3HW: Tensor, scores_CHW: Tensor) -> Tensor:
    """Replace each pixel's scores by its neighbours' weighted sum, ten times."""
    weights_KHW = neighbour_weights(image_3HW).unbind()
    for _ in range(ROUNDS):
        total_CHW = torch.zeros_like(scores_CHW)
        for weight_HW, neighbour_CHW in zip(weights_KHW, _neighbours(scores_CHW), strict=True):
            total_CHW.addcmul_(neighbour_CHW, weight_HW)
        scores_CHW = total_CHW
    return scores_CHW

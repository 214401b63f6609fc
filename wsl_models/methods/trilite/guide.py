"""The guide: for each class, a direction from its surroundings to its object. B batch, N patches, D width, C classes.

It starts from where the class token looks, which need not be the middle of the photo. Each round averages the tokens
inside and outside the current masks, and makes new masks from their difference. Nothing in it is random.
"""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsl_models.features.patches import affinity, min_max_scale, moment_sums, peak_to_one, token_sum, units, whitening
from wsl_models.training.batches import Batch, Batches

MIN_IMAGES, IMAGES_A_CLASS = 2048, 32
SHRINKAGES = (0.7, 0.7, 0.7, 0.96)
"""Of the whitening, in each round. It finds a small object in clutter, and less of it finds more of a large one."""
SHARED_DIRECTION, SHARED_BACKGROUND = 0.5, 0.5
"""How much of a class's direction, and of its background, is the mean over all classes."""
FITTING_ATTENTION, PREDICTING_ATTENTION = 0.6, 0.1
"""Powers of the attention, which keeps a map off the sky, water and hands that go with a class."""
SHARPNESS = 10
FAMILIAR = 1 / 3
"""A photo has none of the classes if its likeness to each is under this share of the training photos' own."""


def inside_of(scores_BN: Tensor) -> Tensor:
    """A soft mask. Each image's threshold is midway between the means of the scores above and below it."""
    threshold_B1 = torch.full_like(scores_BN[:, :1], 0.5)
    for _ in range(4):
        sides_B2N = torch.stack([scores_BN > threshold_B1, scores_BN <= threshold_B1], dim=1).float()
        threshold_B1 = (functional.normalize(sides_B2N, p=1, dim=2) @ scores_BN[..., None]).mean(dim=1)
    return (SHARPNESS * (scores_BN - threshold_B1)).sigmoid()


class Guide(nn.Module):
    centre_D: Tensor
    directions_CD: Tensor
    levels_C: Tensor
    """Where each class's background lies along its direction."""
    looks_CD: Tensor
    """Each class's mean class token, scaled so that its product with a typical photo's is 1."""

    def __init__(self, width: int, classes: int, bf16: bool) -> None:
        super().__init__()
        self.bf16 = bf16
        self.register_buffer("centre_D", torch.zeros(width))
        self.register_buffer("directions_CD", torch.zeros(classes, width))
        self.register_buffer("levels_C", torch.zeros(classes))
        self.register_buffer("looks_CD", torch.zeros(classes, width))

    def centred(self, tokens_BND: Tensor) -> Tensor:
        return units(tokens_BND[:, 1:], self.centre_D)

    def forward(self, tokens_BND: Tensor, classes_BC: Tensor) -> Tensor:
        """A map from 0 to 1 of the classes, in proportion to their weights."""
        return self._map(self.centred(tokens_BND), tokens_BND[:, 1:, -1], classes_BC, PREDICTING_ATTENTION)

    def is_familiar(self, tokens_BND: Tensor) -> Tensor:
        return (functional.normalize(tokens_BND[:, 0, :-1], dim=1) @ self.looks_CD.T).amax(dim=1) >= FAMILIAR

    def _map(self, units_BND: Tensor, attention_BN: Tensor, classes_BC: Tensor, power: float) -> Tensor:
        along_BN = ((classes_BC @ self.directions_CD)[:, None] @ units_BND.mT)[:, 0]
        evidence_BN = peak_to_one(along_BN - classes_BC @ self.levels_C[:, None])
        spread_B2N = torch.stack([evidence_BN, attention_BN.sqrt()], dim=1) @ affinity(units_BND, self.bf16).mT
        return peak_to_one(spread_B2N[:, 0] * spread_B2N[:, 1] ** power)

    def _moments(self, batch: Batch) -> Tensor:
        return moment_sums(self.centred(batch.inputs[:, ::3]))

    def _class_sums(self, first: bool, batch: Batch) -> Tensor:
        """For each class, the sums of its images' objects, backgrounds and class tokens, and of ones."""
        units_BND, attention_BN = self.centred(batch.inputs), batch.inputs[:, 1:, -1]
        if first:
            looked_BN = min_max_scale((attention_BN.sqrt()[:, None] @ affinity(units_BND, self.bf16).mT)[:, 0])
            weights_B2N = torch.stack([looked_BN, 1 - looked_BN], dim=1).square()
        else:
            inside_BN = inside_of(self._map(units_BND, attention_BN, batch.tags_BC, FITTING_ATTENTION))
            weights_B2N = torch.stack([inside_BN, (1 - inside_BN).square()], dim=1)
        pooled_B2D = functional.normalize(weights_B2N, p=1, dim=2) @ units_BND
        look_B1D = functional.normalize(batch.inputs[:, :1, :-1], dim=2)
        each_B4D = torch.cat([pooled_B2D, look_B1D, torch.ones_like(look_B1D)], dim=1)
        return torch.einsum("bc,bkd->kcd", batch.tags_BC, each_B4D)

    def _after_round(self, object_CD: Tensor, moments: Tensor) -> None:
        """For a guide that learns more from each class's mean object."""

    @torch.no_grad()
    def fit(self, batches: Batches) -> Tensor:
        """Returns the direction that the classes share. A class with no image among the first takes only that."""
        self.centre_D.copy_(batches.first_mean(lambda batch: token_sum(batch.inputs)))
        moments = batches.first_mean(self._moments)
        images = max(MIN_IMAGES, IMAGES_A_CLASS * len(self.levels_C))
        for number, shrinkage in enumerate(SHRINKAGES):
            sums = batches.first_mean(functools.partial(self._class_sums, number == 0), images)
            seen_C1 = (sums[3, :, :1] > 0).float()
            object_CD, background_CD, look_CD = sums[:3] / sums[3].clamp(min=1e-12)
            object_D, background_D = (means.sum(0) / seen_C1.sum().clamp(min=1) for means in (object_CD, background_CD))
            background_CD = background_D.lerp(background_CD, seen_C1 * (1 - SHARED_BACKGROUND))
            direction_CD = (object_D - background_D).lerp(object_CD - background_CD, seen_C1 * (1 - SHARED_DIRECTION))
            self.directions_CD.copy_(direction_CD @ whitening(moments[0], moments[1:], shrinkage).float())
            self.levels_C.copy_((self.directions_CD * background_CD).sum(dim=1))
            self._after_round(object_CD, moments)
        typical = sums[2].norm(dim=1).sum() / sums[3, :, 0].sum().clamp(min=1e-12)
        self.looks_CD.copy_(functional.normalize(look_CD, dim=1) / typical.clamp(min=1e-6))
        return self.directions_CD.mean(dim=0)

"""Classes that name a detail: what photos with the tag have, and those without it lack.

B batch, N patches, D width, C classes, T top patches.

A class's core is a direction in the middle layer, towards what its photos'
most unusual patches share. That may be only a rim or a corner, so its extent grows from there, in the last layer.
A stain or a change of texture is most unusual along its border. Its extent also takes in the region beside the core.
"""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsl_models.features.patches import moment_sums, peak_to_one, whitening
from wsl_models.features.shaped import Grid
from wsl_models.methods.detect.sample import Photos, Sample

PHOTOS_A_CLASS = 128
MIN_WITHOUT = 3
"""With fewer photos that lack the tag, a class is set against all photos."""
SHRINKAGE = 0.1
CORE_ROUNDS, EXTENT_ROUNDS, REGION_ROUNDS = 5, 3, 2
SHARPNESS = 3
"""The power by which a photo's strongest patches speak for it."""
ATTENTION_POWER = 0.25
EDGE = 0.35
"""The share of a map's peak at which an object ends."""
ANCHORED = 0.7
"""The share of photos in which an extent must peak inside the core."""
ADJOINING = 0.85
"""The share of photos in which a region must be strongest at the core, and must touch it."""
PEAK_PATCHES = 8
PRESENCE_GAIN, PRESENCE_BIAS = 4, -1
smoothed = functools.partial(functional.avg_pool2d, count_include_pad=False)


def above_median(scores: Tensor) -> Tensor:
    """Along the last axis. Taking off each photo's own level leaves out what the whole scene shares."""
    lower = scores.topk((scores.shape[-1] + 1) // 2, largest=False, sorted=False).values  # ONNX has no median.
    return scores - lower.amax(dim=-1, keepdim=True)


def as_probability(scores_BN: Tensor) -> Tensor:
    """1 at a photo's peak, and a half at an object's edge."""
    return peak_to_one(scores_BN) ** math.log(0.5, EDGE)


def _direction(units_BND: Tensor, weights_BN: Tensor, mean_D: Tensor, whitening_DD: Tensor) -> tuple[Tensor, Tensor]:
    """Towards the weighted patches, scaled so that a usual photo peaks at 1, and the patches' scores along it."""
    pooled_D = (functional.normalize(weights_BN, p=1, dim=1)[:, None] @ units_BND)[:, 0].mean(dim=0)
    direction_D = whitening_DD @ (pooled_D - mean_D)
    scores_BN = above_median(units_BND @ direction_D)
    return direction_D / scores_BN.amax(dim=1).median().clamp(min=1e-6), scores_BN


def _grow(core_BN: Tensor, units_BND: Tensor, whitening_DD: Tensor) -> Tensor:
    """The extent's direction. It stops before it drifts to the scene, as from cars to roofs, so it may stay 0."""
    mean_D, scores_BN = units_BND.mean(dim=(0, 1)), core_BN
    grown_D = torch.zeros_like(mean_D)
    for _ in range(EXTENT_ROUNDS):
        direction_D, scores_BN = _direction(units_BND, (peak_to_one(scores_BN) > EDGE).float(), mean_D, whitening_DD)
        if (peak_to_one(core_BN).gather(1, scores_BN.argmax(dim=1, keepdim=True)) > EDGE).float().mean() < ANCHORED:
            break
        grown_D = direction_D
    return grown_D


def _spatially(pool: Callable[..., Tensor], reach: int, values_BN: Tensor, grids: Sequence[Grid]) -> Tensor:
    """Pooled over each patch's neighbours. Places that a grid leaves over are 0."""
    pooled_BN = torch.zeros_like(values_BN)
    for at, (rows, columns) in enumerate(grids):
        map_1HW = values_BN[at, : rows * columns].view(1, rows, columns)
        pooled_BN[at, : rows * columns] = pool(map_1HW, 2 * reach + 1, 1, reach).flatten()
    return pooled_BN


def _region(
    core_BN: Tensor, units_BND: Tensor, grids: Sequence[Grid], without_D: Tensor, whitening_DD: Tensor
) -> Tensor:
    """The direction of a wide area that sets the photos apart. It is 0 unless the core is that area's border."""
    core_BN, mean_D = (peak_to_one(core_BN) > EDGE).float(), units_BND.mean(dim=(0, 1))
    beside_BN, near_BN = (_spatially(functional.max_pool2d, reach, core_BN, grids) for reach in (1, 2))

    def towards(weights_BN: Tensor, from_D: Tensor) -> tuple[Tensor, Tensor]:
        direction_D, scores_BN = _direction(units_BND, weights_BN, from_D, whitening_DD)
        return direction_D, peak_to_one(_spatially(smoothed, 1, scores_BN, grids))

    overall_BN = towards(torch.ones_like(core_BN), without_D)[1]
    at_core_B = near_BN.gather(1, overall_BN.argmax(dim=1, keepdim=True))[:, 0]
    if at_core_B.mean() < ADJOINING:
        return torch.zeros_like(mean_D)
    direction_D, region_BN = towards(1 - beside_BN, without_D)
    for _ in range(REGION_ROUNDS):
        direction_D, region_BN = towards((region_BN > EDGE) * (1 - beside_BN), mean_D)
    return direction_D * ((at_core_B * ((region_BN * near_BN).amax(dim=1) > 0.5)).mean() >= ADJOINING)


class Details(nn.Module):
    mean_2D: Tensor
    deviation_2D: Tensor
    cores_CD: Tensor
    extents_CD: Tensor
    regions_CD: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("mean_2D", torch.zeros(2, width))
        self.register_buffer("deviation_2D", torch.ones(2, width))
        self.register_buffer("cores_CD", torch.zeros(classes, width))
        self.register_buffer("extents_CD", torch.zeros(classes, width))
        self.register_buffer("regions_CD", torch.zeros(classes, width))
        self.looks_CD = nn.Parameter(torch.zeros(classes, 2 * width))
        self.levels_C2 = nn.Parameter(torch.zeros(classes, 2))

    def units(self, patches_BND: Tensor) -> Tensor:
        """B, N, 2, D: the middle layer and the last, each standardised and at length 1."""
        centred_BN2D = (patches_BND[..., :-1].unflatten(-1, (2, -1)) - self.mean_2D) / self.deviation_2D
        return functional.normalize(centred_BN2D, dim=-1)

    def standardise(self, pool: Photos) -> None:
        deviation_D, mean_D = torch.std_mean(pool.tokens_BND[:, ::4, :-1], dim=(0, 1), correction=0)
        self.mean_2D.copy_(mean_D.view(2, -1))
        self.deviation_2D.copy_(deviation_D.view(2, -1).clamp(min=1e-6))

    def as_units(self, patches_BND: Tensor) -> Tensor:
        """Tokens in their own layout, attention included."""
        return torch.cat([self.units(patches_BND).flatten(2), patches_BND[..., -1:]], dim=2)

    def fit(self, labels: list[int], sample: Sample, pool: Photos) -> None:
        """The pool is `as_units`."""
        pool_layers = pool.tokens_BND[..., :-1].chunk(2, dim=2)
        totals = list(map(moment_sums, pool_layers)) if labels else []
        for label in labels:
            tagged_B = pool.tags_BC[:, label] > 0
            tagged_B &= (~tagged_B).sum() >= MIN_WITHOUT
            without = [
                (total - moment_sums(layer[tagged_B])) / (~tagged_B).sum()
                for total, layer in zip(totals, pool_layers, strict=True)
            ]
            middle_DD, last_DD = (whitening(each[0], each[1:], SHRINKAGE).float() for each in without)
            tokens_BND, _, grids = sample.read(sample.with_tag(label, PHOTOS_A_CLASS), self.as_units)
            (middle_BND, last_BND), attention_BN = tokens_BND[..., :-1].chunk(2, dim=2), tokens_BND[..., -1]
            apart = (photo - without[0][0].float() for photo in middle_BND)
            unusual_BN = torch.stack([(each @ middle_DD * each).sum(dim=1) for each in apart])
            scores_BN, mean_D = above_median(unusual_BN * attention_BN.sqrt()), middle_BND.mean(dim=(0, 1))
            for number in range(CORE_ROUNDS):
                weights_BN = peak_to_one(scores_BN * attention_BN ** (ATTENTION_POWER if number else 0)) ** SHARPNESS
                self.cores_CD[label], scores_BN = _direction(middle_BND, weights_BN, mean_D, middle_DD)
            self.extents_CD[label] = _grow(scores_BN, last_BND, last_DD)
            self.regions_CD[label] = _region(scores_BN, middle_BND, grids, without[0][0].float(), middle_DD)

    def _along(self, patches_BND: Tensor, layer: int, directions_CD: Tensor) -> Tensor:
        """B, C, N: `units` times directions, without making the units, which is most of a training step's time."""
        deviation_D, width = self.deviation_2D[layer], directions_CD.shape[1]
        shifted_BND = torch.addcmul(
            -self.mean_2D[layer] / deviation_D, patches_BND[..., layer * width : (layer + 1) * width], 1 / deviation_D
        )
        along_BCN = directions_CD[None] @ shifted_BND.mT
        return above_median(along_BCN.div_(shifted_BND.norm(dim=2)[:, None].clamp(min=1e-12)))

    def extents(self, patches_BND: Tensor, grid: Grid, labels: list[int], cores_BNC: Tensor) -> Tensor:
        """B, C, H, W."""
        directions_CD = self.extents_CD[labels]
        grown_C = directions_CD.abs().amax(dim=1) > 0
        extents_BNC = torch.where(grown_C, as_probability(self._along(patches_BND, 1, directions_CD).mT), cores_BNC)
        regions_BCHW = smoothed(self._along(patches_BND, 0, self.regions_CD[labels]).unflatten(2, grid), 3, 1, 1)
        return extents_BNC.maximum(as_probability(regions_BCHW.flatten(2).mT)).mT.unflatten(2, grid)

    def _pooled(self, patches_BND: Tensor, places_BCT: Tensor, weights_BCT: Tensor) -> Tensor:
        """B, C, 2 D: the weighted units at each class's places. Of a few classes, only those places are made units."""
        if places_BCT.shape[1] * places_BCT.shape[2] > patches_BND.shape[1]:
            weights_BCN = weights_BCT.new_zeros(*places_BCT.shape[:2], patches_BND.shape[1])
            return weights_BCN.scatter_(2, places_BCT, weights_BCT) @ self.units(patches_BND).flatten(2)
        photos_B11 = torch.arange(patches_BND.shape[0], device=places_BCT.device)[:, None, None]
        return (weights_BCT[:, :, None] @ self.units(patches_BND[photos_B11, places_BCT]).flatten(3))[:, :, 0]

    def forward(self, patches_BND: Tensor, labels: list[int]) -> tuple[Tensor, Tensor]:
        """For these classes: B, N, C scores along the core, and the log-odds that what is at its peak is the class."""
        cores_BCN = self._along(patches_BND, 0, self.cores_CD[labels])
        top_BCT, places_BCT = cores_BCN.topk(min(PEAK_PATCHES, cores_BCN.shape[2]))
        weights_BCT = functional.normalize(peak_to_one(top_BCT.mT) ** SHARPNESS, p=1, dim=1).mT
        look_BC = (self._pooled(patches_BND, places_BCT, weights_BCT) * self.looks_CD[labels]).sum(dim=2)
        slopes_C, offsets_C = self.levels_C2[labels].unbind(dim=1)
        strength_BC = (1 + slopes_C) * top_BCT[..., 0] + offsets_C + PRESENCE_BIAS
        return cores_BCN.mT, PRESENCE_GAIN * (strength_BC + look_BC)

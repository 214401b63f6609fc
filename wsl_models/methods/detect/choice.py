"""Whether a tag names its photos' subject, or a detail. B photos, N patches, D width, C classes, T tags.

It names the subject if they have one that stands out, and if that tells the tag. A field among fields fails the first
test. A leaf with a spot of rust fails the second, since most of it is like any other leaf. But so does a bird
among birds of a like species, so only untagged photos can make that test decide.
"""

import torch
from torch import Tensor
from torch.nn import functional

from wsl_models.features.patches import units
from wsl_models.features.shaped import last_layer
from wsl_models.methods.detect.detail import Details
from wsl_models.methods.detect.sample import POOL_PATCHES, Photos, Sample, some_patches
from wsl_models.methods.detect.subject import Subjects
from wsl_models.training.tagged import Tagged

PHOTOS, MIN_PHOTOS = 24, 8
"""On each side of a comparison. With fewer than the least, even a true subject may seem not to tell its tag."""
QUERIES, NEIGHBOURS = 12, 3
MAX_LIKENESS = 0.7
"""Of a subject to its surroundings, as a cosine. It is about 0.5 for animals and things, and 0.8 for scenes."""
MIN_TELLING = 0.87
"""The share of a subject's patches that are likest to photos with its tag."""


def _likeness(last_BND: Tensor, inside_BN: Tensor, outside_BN: Tensor) -> Tensor:
    pooled_B2D = torch.stack([inside_BN, outside_BN], dim=1) @ functional.normalize(last_BND, dim=2)
    return functional.cosine_similarity(pooled_B2D[:, 0], pooled_B2D[:, 1]).median()


def _telling(own_BND: Tensor, inside_BN: Tensor, others_BND: Tensor) -> Tensor:
    count = min(len(own_BND), len(others_BND))
    photos_B = torch.arange(count, device=own_BND.device)
    inside_BQ, patches_BQ = (part[:, :QUERIES] for part in inside_BN[:count].sort(dim=1, descending=True, stable=True))
    queries_BQD = own_BND[photos_B[:, None], patches_BQ]
    own_BQB, others_BQB = (
        (queries_BQD @ side[:count].flatten(0, 1).T).unflatten(2, (count, -1)).amax(dim=3)
        for side in (own_BND, others_BND)
    )
    own_BQB[photos_B, :, photos_B] = -1
    closer_BQ = own_BQB.topk(NEIGHBOURS).values.mean(dim=2) > others_BQB.topk(NEIGHBOURS).values.mean(dim=2)
    return (closer_BQ * inside_BQ).sum() / inside_BQ.sum().clamp(min=1)


def has_untagged(pool: Photos) -> bool:
    return bool((pool.tags_BC.sum(dim=1) == 0).sum() >= MIN_PHOTOS)


def measure(label: int, sample: Sample, pool: Photos, subjects: Subjects, details: Details) -> Tensor:
    """Each test's result, and the photos behind it. The pool is `as_units`."""
    results_22 = pool.tags_BC.new_zeros(2, 2)
    if not len(rows := sample.with_tag(label, PHOTOS)):
        return results_22
    tokens_BND, tags_BC, _ = sample.read(rows, lambda tokens: some_patches(tokens, POOL_PATCHES))
    last_BND = last_layer(tokens_BND)
    tagged = Tagged.of(tags_BC, int(tags_BC.sum(dim=1).max().cpu()))
    inside_BNT = (subjects.seeds(units(last_BND, subjects.centre_D), last_BND[..., -1], tagged) > 0.5).float()
    inside_BN = (inside_BNT * (tagged.labels_BT == label)[:, None]).sum(dim=2)
    results_22[0, 0], results_22[0, 1] = _likeness(last_BND[..., :-1], inside_BN, 1 - inside_BNT.amax(dim=2)), len(rows)
    others_B = (pool.tags_BC.sum(dim=1) if has_untagged(pool) else pool.tags_BC[:, label]) == 0
    others_BND = last_layer(pool.tokens_BND[others_B.nonzero()[:PHOTOS, 0]])[..., :-1]
    if (count := min(len(rows), len(others_BND))) >= MIN_PHOTOS:
        results_22[1, 0], results_22[1, 1] = _telling(details.units(tokens_BND)[:, :, 1], inside_BN, others_BND), count
    return results_22


def choose_details(measured_C22: Tensor, untagged: bool) -> tuple[Tensor, Tensor]:
    """Which classes are details, and which are taken as subjects though they may not be.

    A class's results count for half at most, and the set's for the rest, so that a few photos turn nothing.
    """
    results_C2, photos_C2 = measured_C22.unbind(dim=2)
    overall_2 = (results_C2 * photos_C2).sum(dim=0) / photos_C2.sum(dim=0).clamp(min=1)
    likeness_C, telling_C = overall_2.lerp(results_C2, photos_C2 / (photos_C2 + PHOTOS)).unbind(dim=1)
    untold_C = (telling_C < MIN_TELLING) & (photos_C2[:, 1].sum() > 0)
    detail_C = ((likeness_C > MAX_LIKENESS) | (untold_C & untagged)) & (photos_C2[:, 0] > 0)
    return detail_C, untold_C & ~detail_C

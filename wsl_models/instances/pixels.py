"""A subject's map is better than any one mask at telling its pixels. So SAM's masks sharpen it, and then share it out.

M masks, X pixels.
"""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from wsl_models.instances.evidence import Map
from wsl_models.instances.proposals import Mask, Proposal

TRUSTED = 0.5
"""The quality from which a mask sharpens a map."""
OWN_WEIGHT = 0.3
"""Of a pixel's own score, where a sure mask as large as the photo has 1. Smaller masks have more."""
DOUBTED, MIN_KEPT = 0.3, 0.5
"""A mask loses its pixels with a lower score. Any but the first is dropped unless it keeps this share."""
MAX_SLACK = 0.15
"""An object takes the map's other pixels in its box, and beyond it by half of the share that SAM doubts."""
MIN_REST = 0.03
"""A piece that no object takes is one itself, if it is this share of the class's pixels."""
Owners = NDArray[np.int16]
"""Each pixel's object, counted from 1."""


def sharpened(scores: Map, proposals: Sequence[Proposal]) -> Map:
    """Each pixel moves towards the mean scores of the masks that it lies in."""
    if not (sure := [one for one in proposals if one.quality > TRUSTED]):
        return scores
    cover_MX = torch.from_numpy(np.stack([one.soft_mask(scores.shape[::-1]).ravel() for one in sure]))
    scores_X, areas_M = torch.from_numpy(scores).flatten(), cover_MX.sum(dim=1).clamp(min=1)
    trust_M = torch.tensor([float(one.quality * one.stability) for one in sure]) ** 4
    weights_M = trust_M / (areas_M / scores.size + 0.01).sqrt()
    total_X = OWN_WEIGHT * scores_X + (weights_M * (cover_MX @ scores_X) / areas_M) @ cover_MX
    return (total_X / (OWN_WEIGHT + weights_M @ cover_MX)).view(scores.shape).numpy()


def _take_nearest(owners: Owners, free: Mask, slacks: Sequence[float]) -> Owners:
    taken, least = owners.copy(), np.full(owners.shape, np.inf, np.float32)
    for number, slack in enumerate(slacks, start=1):
        x, y, width, height = cv2.boundingRect((owners == number).view(np.uint8))
        across, down = int(slack * width), int(slack * height)
        near = np.s_[max(y - down, 0) : y + height + down, max(x - across, 0) : x + width + across]
        distances = cv2.distanceTransform((owners[near] != number).view(np.uint8), cv2.DIST_L2, 3)
        nearer = free[near] & (distances < least[near])
        least[near][nearer], taken[near][nearer] = distances[nearer], number
    return taken


def share_out(scores: Map, objects: Iterable[tuple[Proposal, float]], rest_score: float) -> list[tuple[Mask, float]]:
    """From proposals with their scores, the best first, to masks that do not overlap and that cover the map."""
    owners, kept, slacks, inside = np.zeros(scores.shape, np.int16), list[float](), list[float](), scores > 0.5
    for proposal, score in objects:
        mask = proposal.mask(scores.shape[::-1])
        own = mask & (scores > DOUBTED) & (owners == 0)
        if own.sum() > (MIN_KEPT * mask.sum() if kept else 0):
            kept.append(score)
            slacks.append(min((1 - proposal.quality) / 2, MAX_SLACK))
            owners[own] = len(kept)
    owners = _take_nearest(owners, inside & (owners == 0), slacks)
    _, rests, stats, _ = cv2.connectedComponentsWithStats((inside & (owners == 0)).view(np.uint8))
    least = MIN_REST * inside.sum() if kept else stats[1:, 4].max(initial=0)
    large = 1 + np.flatnonzero(stats[1:, 4] >= least)
    return [(owners == at, score) for at, score in enumerate(kept, 1)] + [(rests == at, rest_score) for at in large]

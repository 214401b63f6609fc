"""Which proposals are a class's objects, and how likely each is to be right. M proposals, N patches, X map pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from wsl_models.instances.evidence import PIXELS_A_PATCH, Evidence, pieces
from wsl_models.instances.proposals import Proposal

LEVELS = (0.35, 0.5, 0.65, 0.8)
"""At which a map's pieces are compared with a proposal."""
MIN_PURITY = 0.3
OVERLAP = 0.6
"""A proposal gives way to a better one if this share of either lies in the other."""
MIN_SCORE = 0.05
"""Of any object but a class's first. Formats with no score would pass fainter ones on as labels."""
MAX_OBJECTS = 100
Values = NDArray[np.float32]


class Cues[Value](NamedTuple):
    """What speaks for or against a proposal."""

    fit: Value
    """The log of its box's best IoU with a piece of the map. A member of a group has the group's."""
    purity: Value
    """The map's mean inside it."""
    peak: Value
    likeness: Value
    """Of its patches to all of the class's in this photo. A part is less alike than a whole."""
    support: Value
    """The best of SAM's qualities for masks like it."""
    votes: Value
    contrast: Value
    group: Value
    """How well it divides into like objects."""
    piece: Value
    """1 if it is from the map, and not from SAM."""
    bias: Value


SUBJECT = Cues(1.6, 0, 0, 11, 3.4, 0, 0, -3, 0, -11.3)
DETAIL = Cues(2.2, 5.4, 3.8, 0, 0, 0.6, 4, 0, -0.4, -8.6)
"""Weights of the cues in the log-odds that a box is right."""


def _box_iou(boxes_M4: NDArray[np.float64], others_P4: NDArray[np.float64]) -> Values:
    sides = np.minimum(boxes_M4[:, None, 2:], others_P4[:, 2:]) - np.maximum(boxes_M4[:, None, :2], others_P4[:, :2])
    areas_M, areas_P = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (boxes_M4, others_P4))
    shared_MP = sides.clip(0).prod(axis=2)
    return np.asarray(shared_MP / (areas_M[:, None] + areas_P - shared_MP), np.float32)


def _apart(order: Sequence[int], within_MM: Values, overlap: float) -> list[int]:
    """Each in turn, unless it overlaps one that is taken."""
    clash_MM, taken = np.maximum(within_MM, within_MM.T) >= overlap, list[int]()
    for at in order:
        if not clash_MM[at, taken].any():
            taken.append(at)
    return taken


def _groups(within_MM: Values, areas_M: Values, worth_M: Values, fit_M: Values) -> tuple[Values, Values]:
    """How well each divides into members of some worth, and each one's best fit as a member."""
    group_M, member_M, order = np.zeros_like(fit_M), np.zeros_like(fit_M), np.argsort(-(worth_M**4) * areas_M**0.25)
    for whole, area in enumerate(areas_M):
        inside_M = (worth_M > 0) & (within_MM[:, whole] > 0.7) & (areas_M < 0.8 * area) & (areas_M > 0.05 * area)
        if len(members := _apart(order[inside_M[order]].tolist(), within_MM, 0.3)) > 1:
            worth = np.average(worth_M[members], weights=areas_M[members])
            group_M[whole] = min(areas_M[members].sum() / area, 1) * worth**2
            member_M[members] = np.maximum(member_M[members], min(1.4 * group_M[whole], 1) * fit_M[whole])
    return group_M, member_M


def weigh(
    evidence: Evidence, proposals: Sequence[Proposal], units_HWD: Tensor
) -> tuple[list[Proposal], Cues[Values], Values]:
    """The proposals that could be of this class, their cues, and the share of each that lies in each other."""
    scores, extent = evidence.scores, evidence.scores if evidence.extent is None else evidence.extent
    own, either = list(map(Proposal.of, pieces(scores))), np.maximum(scores, extent)
    kept = [one for one in proposals if (one.cover * either).sum() > MIN_PURITY * one.cover.sum()] + own
    cover_MHW = torch.from_numpy(np.stack([one.cover for one in kept]))
    cover_MX = cover_MHW.flatten(1)
    areas_M, shared_MM = cover_MX.sum(dim=1).numpy(), (cover_MX @ cover_MX.T).numpy()
    within_MM, iou_MM = shared_MM / areas_M[:, None], shared_MM / (areas_M[:, None] + areas_M - shared_MM)
    quality_M, stability_M, votes_M, contrast_M = np.array([one[-4:] for one in kept], np.float32).T

    maps = [scores] if evidence.extent is None else [scores, extent]
    boxes_P4 = np.array([piece.box for each in maps for level in LEVELS for piece in pieces(each, level)])
    fit_M = _box_iou(np.array([one.box for one in kept]), boxes_P4).max(axis=1)
    purity_M = (cover_MX @ torch.from_numpy(extent).flatten()).numpy() / areas_M
    peak_M = ((cover_MX >= cover_MX.amax(dim=1, keepdim=True) / 2).numpy() * scores.ravel()).max(axis=1)

    patches_MN = functional.avg_pool2d(cover_MHW, PIXELS_A_PATCH).flatten(1)
    pooled_MD = patches_MN @ units_HWD.flatten(0, 1)
    pieces_PD, home_M = pooled_MD[-len(own) :], shared_MM[:, -len(own) :].argmax(axis=1)
    likeness_M = functional.cosine_similarity(pooled_MD, pieces_PD.sum(dim=0, keepdim=True)).numpy()
    kinship_M = functional.cosine_similarity(pooled_MD, pieces_PD[home_M]).numpy()
    sure_M = (quality_M > 0.8) & (stability_M > 0.8) & (kinship_M > 0.8) & (purity_M > 0.55)
    group_M, member_M = _groups(within_MM, areas_M, sure_M * quality_M * kinship_M, fit_M)

    cues = Cues(
        fit=np.log(np.maximum(fit_M, member_M) + 0.05),
        purity=purity_M,
        peak=peak_M,
        likeness=likeness_M,
        support=(iou_MM * quality_M).max(axis=1),
        votes=np.log1p(votes_M),
        contrast=contrast_M,
        group=group_M,
        piece=(np.arange(len(kept)) >= len(kept) - len(own)).astype(np.float32),
        bias=np.ones_like(fit_M),
    )
    return kept, cues, within_MM


def choose(evidence: Evidence, proposals: Sequence[Proposal], units_HWD: Tensor) -> list[tuple[Proposal, float]]:
    """The best first. There is one wherever the map is over a half."""
    if evidence.scores.max() <= 0.5:
        return []
    kept, cues, within_MM = weigh(evidence, proposals, units_HWD)
    scores_M = 1 / (1 + np.exp(-np.dot(SUBJECT if evidence.extent is None else DETAIL, cues)))
    first, *rest = _apart(np.argsort(-scores_M).tolist(), within_MM, OVERLAP)[:MAX_OBJECTS]
    return [(kept[at], float(scores_M[at])) for at in [first, *(at for at in rest if scores_M[at] >= MIN_SCORE)]]

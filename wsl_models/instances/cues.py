"""What speaks for or against each proposal as an object of a class. M proposals, P pieces, D width, X map pixels."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from wsl_models.instances.evidence import PIXELS_A_PATCH, Box, Evidence, Map, Piece, box_overlaps, pieces
from wsl_models.instances.proposals import Proposal
from wsl_models.instances.usual import Usual, Values

LEVELS = (0.35, 0.5, 0.65, 0.8)
"""At which a map's pieces are compared with a proposal."""
MIN_PURITY = 0.3
SURE, PURE = 0.8, 0.55
"""Only a proposal with this quality and stability, and this purity, can show that another is a group."""
INSIDE = 0.75
"""A member has this share of itself in its group, and is at most this share of the group."""
HALO = 3
"""Map pixels by which a map spills over its object."""


class Cues[Value](NamedTuple):
    fit: Value
    """The log of its box's best IoU with a piece of the map, at any level. A group's members have the group's."""
    purity: Value
    """The map's mean inside it. Of a detail, that is the extent's, and the next two are the core's."""
    strength: Value
    peak: Value
    wholeness: Value
    """The share of its region's evidence that its box holds, give or take a patch."""
    support: Value
    """The best of SAM's qualities for masks like it."""
    votes: Value
    contrast: Value
    group: Value
    """How well it divides into like objects."""
    size: Value
    """How usual that is for the class. This and the next are 0 until the usual is known."""
    shape: Value
    look: Value
    """Its patches' likeness to the usual object's or else to the map's, less the best one's. A part is less alike."""
    bias: Value


class Candidates(NamedTuple):
    """The proposals that could be of a class."""

    proposals: list[Proposal]
    cues: Cues[Values]
    within_MM: Values
    """The share of each that lies in each other."""
    forms_M4: Values
    looks_MD: Values


def without_overlap(order: Iterable[int], within_MM: Values, overlap: float) -> list[int]:
    """Each in turn, unless this share of it lies in one that is taken, or of that one in it."""
    clash_MM, taken = np.maximum(within_MM, within_MM.T) >= overlap, list[int]()
    for at in order:
        if not clash_MM[at, taken].any():
            taken.append(at)
    return taken


def boxes_of(some: Sequence[Proposal] | Sequence[Piece]) -> Box:
    return np.reshape([one.box for one in some], (-1, 4))


def _fit(proposals: Sequence[Proposal], some: Sequence[Piece]) -> Values:
    return np.asarray(box_overlaps(boxes_of(proposals), boxes_of(some))[0].max(axis=1), np.float32)


def _wholeness(proposals: Sequence[Proposal], scores: Map, inside: NDArray[np.bool_]) -> Values:
    regions, evidence = cv2.connectedComponents(inside.view(np.uint8))[1].astype(int), (scores - 0.5).clip(0)
    margin, found = np.repeat([-HALO, HALO], 2), []
    for one in proposals:
        own = evidence * (regions == np.bincount(regions[inside], one.cover[inside]).argmax())
        x0, y0, x1, y1 = (one.box * np.tile(scores.shape[::-1], 2) + margin).round().astype(int).clip(0)
        found.append(own[y0:y1, x0:x1].sum() / (own.sum() + 1e-6))
    return np.array(found, np.float32)


def _repeats(pooled_MD: Tensor) -> Values:
    """How alike each is to the rest of each other, were it inside that one."""
    products_MM = (pooled_MD @ pooled_MD.T).numpy()
    squares_M1 = products_MM.diagonal()[:, None]
    rests_MM = np.maximum(squares_M1 + squares_M1.T - 2 * products_MM, 0)
    return np.asarray((products_MM - squares_M1) / np.sqrt(squares_M1 * rests_MM + 1e-9), np.float32).clip(0, 1)


def _groups(members_MM: NDArray[np.bool_], within_MM: Values, areas_M: Values, worth_M: Values) -> Values:
    """The share of each that two or more separate members cover, by their worth."""
    group_M, order = np.zeros_like(areas_M), np.argsort(-(worth_M**4) * areas_M**0.25)
    for whole, members_M in enumerate(members_MM.T):
        if len(members := without_overlap(order[members_M[order]].tolist(), within_MM, 0.3)) > 1:
            worth = np.average(worth_M[members], weights=areas_M[members])
            group_M[whole] = min(areas_M[members].sum() / areas_M[whole], 1) ** 0.5 * worth
    return group_M


def weigh(evidence: Evidence, proposals: Sequence[Proposal], units_HWD: Tensor, usual: Usual | None) -> Candidates:
    maps = [evidence.scores] if evidence.extent is None else [evidence.scores, evidence.extent]
    own, either = pieces(evidence.scores), np.max(maps, axis=0)
    kept = [one for one in proposals if (one.cover * either).sum() > MIN_PURITY * one.cover.sum()]
    kept += map(Proposal.of, own if evidence.extent is None else pieces(evidence.extent) + own)
    cover_MHW = torch.from_numpy(np.stack([one.cover for one in kept]))
    cover_MX = cover_MHW.flatten(1)
    areas_M, shared_MM = cover_MX.sum(dim=1).numpy(), (cover_MX @ cover_MX.T).numpy()
    within_MM, iou_MM = shared_MM / areas_M[:, None], shared_MM / (areas_M[:, None] + areas_M - shared_MM)
    said = [(one.quality, one.stability, one.votes, one.contrast) for one in kept]
    quality_M, stability_M, votes_M, contrast_M = np.array(said, np.float32).T
    purity_M = (cover_MX @ torch.from_numpy(maps[-1]).flatten()).numpy() / areas_M
    fit_M = _fit(kept, [piece for each in maps for level in LEVELS for piece in pieces(each, level)])

    pooled_MD = functional.avg_pool2d(cover_MHW, PIXELS_A_PATCH).flatten(1) @ units_HWD.flatten(0, 1)
    pieces_PD, home_M = pooled_MD[-len(own) :], shared_MM[:, -len(own) :].argmax(axis=1)
    kinship_M = functional.cosine_similarity(pooled_MD, pieces_PD[home_M]).numpy()
    sure_M = (quality_M > SURE) & (stability_M > SURE) & (purity_M > PURE)
    share_MM = areas_M[:, None] / areas_M
    members_MM = sure_M[:, None] & (within_MM > INSIDE) & (share_MM < INSIDE)
    repeats_MM = (members_MM & (share_MM > 0.12)) * quality_M[:, None] ** 4 * _repeats(pooled_MD)
    alike_MM = members_MM & (share_MM > 0.05) & (kinship_M[:, None] > SURE)

    forms_M4, looks_MD = np.array([one.form() for one in kept], np.float32), functional.normalize(pooled_MD).numpy()
    size_M, shape_M = usual.commonness(forms_M4) if usual else np.zeros((2, len(kept)), np.float32)
    look_D = usual.look_D if usual else pieces_PD.sum(dim=0).numpy()
    look_M = looks_MD @ look_D / (np.linalg.norm(look_D) + 1e-9)

    cues = Cues(
        fit=np.log(np.maximum(fit_M, (1.4 * repeats_MM * fit_M).max(axis=1).clip(max=1)) + 0.05),
        purity=purity_M,
        strength=(cover_MX @ torch.from_numpy(maps[0]).flatten()).numpy() / areas_M,
        peak=((cover_MX >= cover_MX.amax(dim=1, keepdim=True) / 2).numpy() * maps[0].ravel()).max(axis=1),
        wholeness=_wholeness(kept, evidence.scores, either > 0.5),
        support=(iou_MM * quality_M).max(axis=1),
        votes=np.log1p(votes_M),
        contrast=contrast_M,
        group=_groups(alike_MM, within_MM, areas_M, quality_M * kinship_M),
        size=size_M,
        shape=shape_M,
        look=look_M - look_M.max(),
        bias=np.ones_like(fit_M),
    )
    return Candidates(kept, cues, within_MM, forms_M4, looks_MD)

"""Which proposals are a class's objects, and how likely each is to be right. M proposals."""

import numpy as np
from numpy.typing import NDArray

from wsl_models.instances.cues import Candidates, Cues, boxes_of, without_overlap
from wsl_models.instances.evidence import box_overlaps
from wsl_models.instances.usual import Values

_NONE = Cues(*[0.0] * len(Cues._fields))
SUBJECT = _NONE._replace(fit=1, peak=4, support=2.1, votes=0.4, group=-2, size=0.45, shape=0.7, look=10, bias=-3.8)
DETAIL = _NONE._replace(
    fit=0.5,
    purity=9.5,
    strength=-4.5,
    peak=7.6,
    wholeness=1.9,
    votes=0.4,
    contrast=4.6,
    size=0.9,
    shape=0.4,
    bias=-13.6,
)
"""Weights of the cues in a proposal's log-odds. docs/results.md says how they were fitted."""
OVERLAP, BOX_OVERLAP = 0.6, 0.8
AGREEING = 0.4, 0.8
"""IoUs of two boxes, from that at which one begins to count for the other, to that at which it counts in full."""
SAME_BOX = 0.75
"""Proposals with this IoU score much alike, whatever their masks. The one with the best odds stands for them."""
OWN_SHARE = 0.4
"""Of that mask's own log-odds in the score. The rest is its box's."""
MIN_SCORE, MIN_QUALITY = 0.1, 0.1
"""Of any object but a class's first. Formats with no score would pass fainter ones on as labels.

A mask that SAM itself rates so low is a scrap of a neighbour's halo. A piece of the map has no rating.
"""
MAX_OBJECTS = 100


def _box_odds(odds_M: Values, iou_MM: NDArray[np.float64], clash_MM: NDArray[np.bool_]) -> Values:
    """At most one of those that clash is an object. A box is right if that one agrees with it."""
    agreeing_MM = np.interp(iou_MM, AGREEING, (0, 1))
    return np.asarray(agreeing_MM @ odds_M / (1 + (np.maximum(clash_MM, agreeing_MM > 0) - agreeing_MM) @ odds_M))


def _odds(candidates: Candidates, is_detail: bool) -> tuple[Values, Values, NDArray[np.float64], Values]:
    """Of each one's mask and of its box; then the boxes' IoUs, and the share of each that is within each other."""
    iou_MM, box_within_MM = box_overlaps(boxes_M4 := boxes_of(candidates.proposals), boxes_M4)
    within_MM = candidates.within_MM
    if is_detail:  # Its map spills over it, and what lies round it is no second object.
        within_MM = np.maximum(within_MM, box_within_MM > BOX_OVERLAP)
    odds_M = np.exp(np.dot(DETAIL if is_detail else SUBJECT, candidates.cues))
    box_odds_M = _box_odds(odds_M, iou_MM, np.maximum(within_MM, within_MM.T) >= OVERLAP)
    return odds_M, box_odds_M, iou_MM, within_MM


def _chances(odds_M: Values, box_odds_M: Values) -> Values:
    return np.asarray(1 - 1 / (1 + box_odds_M ** (1 - OWN_SHARE) * odds_M**OWN_SHARE))


def chances(candidates: Candidates, is_detail: bool) -> Values:
    """That each is an object, whatever the others are."""
    return _chances(*_odds(candidates, is_detail)[:2])


def choose(candidates: Candidates, is_detail: bool) -> list[tuple[int, float]]:
    """The places of the objects among the candidates, and their scores. The best is first, and there is always one."""
    odds_M, box_odds_M, iou_MM, within_MM = _odds(candidates, is_detail)
    best_masks_M = (odds_M * (iou_MM > SAME_BOX)).argmax(axis=1)
    scores_M = _chances(odds_M[best_masks_M], box_odds_M)
    order = np.argsort(-scores_M, kind="stable")
    best_masks = best_masks_M[order].tolist()
    scores = dict(zip(best_masks[::-1], scores_M[order[::-1]].tolist(), strict=True))
    first, *rest = without_overlap(best_masks, within_MM, OVERLAP)[:MAX_OBJECTS]
    rest = [at for at in rest if scores[at] >= MIN_SCORE and not 0 < candidates.proposals[at].quality < MIN_QUALITY]
    return [(at, scores[at]) for at in [first, *rest]]

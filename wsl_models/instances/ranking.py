"""Which proposals are a class's objects, and how likely each is to be right. M proposals."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from wsl_models.instances.cues import Cues, box_overlaps, weigh, without_overlap
from wsl_models.instances.evidence import Evidence
from wsl_models.instances.proposals import Proposal

_NONE = Cues(*[0.0] * len(Cues._fields))
SUBJECT = _NONE._replace(fit=1, own_fit=0.7, likeness=6.4, support=3.2, votes=0.8, group=-2.7, bias=-7.4)
DETAIL = _NONE._replace(
    fit=1.6, purity=2.6, strength=2.1, peak=5.4, wholeness=2.1, votes=0.7, contrast=4.7, piece=-0.7, bias=-11
)
"""Weights of the cues in the log-odds that a box is right. docs/results.md says how they were fitted."""
OVERLAP, BOX_OVERLAP = 0.6, 0.8
MIN_SCORE = 0.1
"""Of any object but a class's first. Formats with no score would pass fainter ones on as labels."""
MAX_OBJECTS = 100


def choose(evidence: Evidence, proposals: Sequence[Proposal], units_HWD: Tensor) -> list[tuple[Proposal, float]]:
    """The best first. There is one wherever the map is over a half."""
    if evidence.scores.max() <= 0.5:
        return []
    kept, cues, within_MM = weigh(evidence, proposals, units_HWD)
    scores_M = 1 / (1 + np.exp(-np.dot(SUBJECT if evidence.extent is None else DETAIL, cues)))
    if evidence.extent is not None:  # A detail's map spills over it, and what lies round it is no second object.
        within_MM = np.maximum(within_MM, box_overlaps(kept, kept)[1] > BOX_OVERLAP)
    first, *rest = without_overlap(np.argsort(-scores_M).tolist(), within_MM, OVERLAP)[:MAX_OBJECTS]
    return [(kept[at], float(scores_M[at])) for at in [first, *(at for at in rest if scores_M[at] >= MIN_SCORE)]]

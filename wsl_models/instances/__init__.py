"""From class maps to separate objects with true edges: SAM 2 proposes masks, and the maps choose among them."""

from collections.abc import Sequence

from torch import Tensor

from data_prep.exports.instances import Instance, outline
from data_prep.geometry import Size, fit
from wsl_models.inference.pipeline import Photo
from wsl_models.instances.evidence import Evidence
from wsl_models.instances.proposals import propose
from wsl_models.instances.ranking import choose
from wsl_models.instances.sam import Sam

MASK_SIDE = 2048
"""Masks of larger photos are drawn at this size, and then enlarged."""


def find_instances(sam: Sam, photo: Photo, size: Size, each: Sequence[Evidence], units_HWD: Tensor) -> list[Instance]:
    """The most certain first, in the pixels of the upright original, whose size is given."""
    proposals, found = propose(sam, photo, each), []
    for evidence in each:
        for proposal, score in choose(evidence, proposals, units_HWD):
            inside = proposal.mask(fit(size, MASK_SIDE))
            found.append(outline(inside, size, evidence.label, round(score * evidence.certainty, 4)))
    return sorted(found, key=lambda item: -item.score)

"""From class maps to separate objects with true edges: SAM 2 proposes masks, and the maps choose among them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from data_prep.exports.instances import Instance, outline
from data_prep.geometry import Size, fit
from wsl_models.instances.cues import Candidates, weigh
from wsl_models.instances.evidence import Evidence, over_a_half, resampled
from wsl_models.instances.pixels import share_out, sharpened
from wsl_models.instances.proposals import Mask, Proposal
from wsl_models.instances.ranking import MIN_SCORE, chances, choose
from wsl_models.instances.stored import Shortlist
from wsl_models.instances.usual import Example, Usual

MASK_SIDE = 2048
"""Masks of larger photos are drawn at this size, and then enlarged."""


class Choice(NamedTuple):
    """A class's objects in one photo."""

    evidence: Evidence
    candidates: Candidates
    chosen: list[tuple[int, float]]
    """Their places among the candidates, and their scores, the best first."""

    @classmethod
    def of(cls, evidence: Evidence, proposals: Sequence[Proposal], units_HWD: Tensor, usual: Usual | None) -> Choice:
        """There is at least one."""
        if evidence.fine is not None:
            evidence = Evidence.of_subject(
                evidence.label, sharpened(evidence.fine, proposals), units_HWD, evidence.certainty
            )
        found = weigh(evidence, proposals, units_HWD, usual)
        chosen = choose(found, is_detail=evidence.extent is not None)
        return cls(evidence, found, chosen)

    @property
    def examples(self) -> list[Example]:
        found = self.candidates
        return [Example(score, found.forms_M4[at], found.looks_MD[at]) for at, score in self.chosen]

    def instances(self, size: Size) -> list[Instance]:
        """In the pixels of the upright original, whose size is given."""
        drawn, (label, *_, certainty, fine) = fit(size, MASK_SIDE), self.evidence
        chosen = [(self.candidates.proposals[at], score) for at, score in self.chosen]
        objects: Iterable[tuple[Mask, float]]
        if fine is None:
            objects = ((proposal.mask(drawn), score) for proposal, score in chosen)
        else:
            objects = share_out(over_a_half(resampled(fine, drawn)), chosen, min(MIN_SCORE, chosen[-1][1]))
        return [outline(mask, size, label, round(score * certainty, 4)) for mask, score in objects]


def shortlist_of(proposals: Sequence[Proposal], choices: Sequence[Choice]) -> Shortlist:
    """SAM's proposals, and the pieces of maps that were candidates too."""
    each = [proposals, *(choice.candidates.proposals for choice in choices)]
    distinct = {id(one): one._replace(cover=np.empty(0, np.float32)) for some in each for one in some}
    places, by_label = {key: at for at, key in enumerate(distinct)}, {}
    for evidence, candidates, _ in choices:
        by_label[evidence.label] = chances_M = np.zeros(len(places))
        chances_M[[places[id(one)] for one in candidates.proposals]] = chances(candidates, evidence.extent is not None)
    return Shortlist(list(distinct.values()), by_label, {one.evidence.label: one.evidence.certainty for one in choices})

"""What corrections teach: a box head, and how far each class's objects from tags alone are to be trusted beside it.

C classes, M boxes, P the head's boxes.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from data_prep.exports.instances import Instance, outline
from data_prep.exports.labels import MIN_SCORE, LabelledPhoto
from data_prep.geometry import Size, fit
from data_prep.sources.annotations.corrections import Correction, Drawn
from wsl_models.inference.pipeline import Photo
from wsl_models.instances import MASK_SIDE, drawn
from wsl_models.instances.box_head import BoxHead, Lesson
from wsl_models.instances.cues import boxes_of
from wsl_models.instances.evidence import Box, box_overlaps
from wsl_models.instances.proposals import place_in
from wsl_models.instances.ranking import MAX_OBJECTS
from wsl_models.instances.stored import Shortlist

HIT = 0.5
"""The IoU at which two boxes are of one object."""
SURE = 0.7
"""The score from which the model's own object counts in full as an example."""
LEAST_SAY, MOST_SAY = 0.2, 0.7
"""The power of the score from tags alone, for a class that was always wrong and always right. The head has the rest."""
FIRST_SAY, FEW_PHOTOS = 0.9, 5
"""That power before any correction, and the corrected photos over which it fades. A few may be the worst there are."""
FLOOR = 0.1
"""Added to both scores, so that neither can veto an object."""
AGREEING, UNCHOSEN = (0.4, 1), 0.7
"""IoUs over which one box comes to count for another; and the worth of a box that tags alone did not choose."""
SLOPE, OFFSET = 2.55, 1.4
"""From the joint score's log-odds to those of the box's being right."""
NESTED, NESTED_WORTH = 0.3, 0.3
"""From this share of one box within another, the fainter loses score, down to this share of it."""
SAME_MASK = 0.6
"""A box of the head's takes the mask of a proposal whose box has this IoU with it."""
Scores = NDArray[np.float64]


def shares(objects: Sequence[Instance] | Sequence[Drawn], size: Size) -> Box:
    return np.reshape([one.box for one in objects], (-1, 4)) / np.tile(size, 2)


def trust_of(corrected: Iterable[tuple[LabelledPhoto, Correction]], labels: Sequence[int]) -> Scores:
    """For each class, an F1 of its objects on the corrected photos, by their scores. A rare class takes the others'."""
    sums_C2 = np.zeros((len(labels), 2))
    for photo, correction in corrected:
        for label in {*(photo.tags or ()), *correction.tags}.intersection(labels).difference(correction.to_find):
            true = [one for one in correction.objects if one.label == label]
            found = [one for one in photo.objects if one.label == label]
            iou_MT = box_overlaps(shares(found, photo.size), shares(true, photo.size))[0]
            scores_M, right_M = np.array([one.score for one in found]), iou_MT.max(axis=1, initial=0) >= HIT
            sums_C2[labels.index(label)] += (
                2 * scores_M[right_M].sum(),
                scores_M.sum() + len(true) * scores_M.max(initial=0.5),
            )
    overall = sums_C2[:, 0].sum() / max(sums_C2[:, 1].sum(), 1e-9)
    return np.asarray((sums_C2[:, 0] + 2 * overall) / (sums_C2[:, 1] + 2)).clip(0, 1)


class _Ranked(NamedTuple):
    place: int
    """Among the first objects, then the candidates, then the head's boxes."""
    box: Box
    score: float


def _ranked(known_M4: Box, known_M: Scores, head_P4: Box, head_P: Scores, say: float) -> Iterator[_Ranked]:
    """Every box has both scores, its own or those of the boxes that agree with it."""
    boxes_M4 = np.vstack([known_M4, head_P4])
    agreeing_MP = np.interp(box_overlaps(boxes_M4, head_P4)[0], AGREEING, (0, 1))
    from_tags_M = np.r_[known_M, UNCHOSEN * (agreeing_MP[: len(known_M)].T * known_M).max(axis=1, initial=0)]
    from_head_M = (agreeing_MP * head_P).max(axis=1)
    joint_M = ((from_tags_M + FLOOR) ** say * (from_head_M + FLOOR) ** (1 - say) / (1 + FLOOR)).clip(max=1 - 1e-6)
    scores_M = 1 / (1 + np.exp(-OFFSET) * (1 / joint_M - 1) ** SLOPE)
    places = np.flatnonzero(scores_M >= min(MIN_SCORE, scores_M.max()))
    (iou_MM, within_MM), scores_M = box_overlaps(boxes_M4[places], boxes_M4[places]), scores_M[places]
    kept_MM = (iou_MM <= HIT) * np.interp(np.maximum(within_MM, within_MM.T), (NESTED, 1), (1, NESTED_WORTH))
    np.fill_diagonal(kept_MM, 0)
    for count in range(MAX_OBJECTS):
        if scores_M[best := scores_M.argmax()] < MIN_SCORE and count:
            return
        yield _Ranked(int(places[best]), boxes_M4[places[best]], float(scores_M[best]))
        scores_M = scores_M * kept_MM[best]


class Taught(nn.Module):
    trust_C: Tensor
    say_C: Tensor

    def __init__(self, width: int, labels: Sequence[int]) -> None:
        """Of the classes that the corrections show. Others keep their objects."""
        super().__init__()
        self.labels, self.head = list(labels), BoxHead(width, len(labels))
        self.register_buffer("trust_C", torch.zeros(len(labels), dtype=torch.float64))
        self.register_buffer("say_C", torch.zeros_like(self.trust_C))

    def judge(self, corrected: Sequence[tuple[LabelledPhoto, Correction]]) -> None:
        """The objects from tags alone, by the corrections of their photos."""
        self.trust_C.copy_(torch.from_numpy(trust_of(corrected, self.labels)))
        earned_C = LEAST_SAY + (MOST_SAY - LEAST_SAY) * self.trust_C
        self.say_C.copy_(earned_C + (FIRST_SAY - earned_C) * math.exp(-len(corrected) / FEW_PHOTOS))

    def lesson(self, photo: LabelledPhoto, correction: Correction | None, units_HWD: Tensor) -> Lesson:
        """With no correction, it is sure of the classes that it lacks, and of the rest as far as they are trusted."""
        weights_C = np.ones(len(self.labels))
        if correction:
            weights_C[np.isin(self.labels, correction.to_find)] = 0
            objects: Sequence[Instance] | Sequence[Drawn] = [
                one for one in correction.objects if one.label in self.labels
            ]
            sure_M = np.ones(len(objects))
        else:
            weights_C = np.where(np.isin(self.labels, photo.tags or []), self.trust_C.cpu().numpy(), weights_C)
            objects = own = [one for one in photo.objects if one.label in self.labels]
            sure_M = np.array([min(one.score / SURE, 1) for one in own])
        labels_M = np.array([self.labels.index(one.label) for one in objects], np.int64)
        return Lesson(units_HWD, labels_M, shares(objects, photo.size), sure_M, weights_C)

    def objects(
        self, first: Sequence[Instance], shortlist: Shortlist, units_HWD: Tensor, size: Size, photo: Callable[[], Photo]
    ) -> list[Instance]:
        """From those that tags alone gave. SAM does not look again."""
        labels = [label for label in shortlist.chances if label in self.labels]
        found = [one for one in first if one.label not in labels]
        places, boxes_M4, side = (
            list(map(self.labels.index, labels)),
            boxes_of(shortlist.proposals),
            fit(size, MASK_SIDE),
        )
        for label, at, boxes in zip(labels, places, self.head.detect(units_HWD, places), strict=True):
            certainty, chances_M = shortlist.certainties[label], shortlist.chances[label]
            own, others = [one for one in first if one.label == label], np.flatnonzero(chances_M)
            known_M = np.r_[[one.score / max(certainty, 1e-4) for one in own], UNCHOSEN * chances_M[others]]
            ranked = _ranked(np.vstack([shares(own, size), boxes_M4[others]]), known_M, *boxes, float(self.say_C[at]))
            for place, box, score in ranked:
                if place < len(own):
                    found.append(own[place]._replace(score=round(score * certainty, 4)))
                    continue
                if place < len(known_M):
                    mask = shortlist.proposals[others[place - len(own)]].mask(side)
                elif (iou_M := box_overlaps(box[None], boxes_M4)[0][0]).max(initial=0) >= SAME_MASK:
                    mask = drawn.within(shortlist.proposals[iou_M.argmax()], box, side)
                else:
                    mask = drawn.by_colour(photo(), box, side)
                one = outline(mask, size, label, round(score * certainty, 4))
                found.append(one if place < len(known_M) else one._replace(box=pixel_box(box, size)))
        return sorted(found, key=lambda one: -one.score)


def pixel_box(box: Box, size: Size) -> list[int]:
    rows, columns, _ = place_in(box, size)
    return [columns.start, rows.start, columns.stop, rows.stop]

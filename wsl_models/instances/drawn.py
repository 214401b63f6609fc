"""Masks for boxes that are given. P prompts, M masks, H and W pixels."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from data_prep.geometry import Size
from wsl_models.inference.pipeline import Photo
from wsl_models.instances.close_ups import plan_close_ups
from wsl_models.instances.evidence import PIXELS_A_PATCH, Box, Piece, box_overlaps
from wsl_models.instances.proposals import Mask, Proposal, place
from wsl_models.instances.sam import Sam

PROMPTS_A_CALL = 16
FIT_WEIGHT = 2
"""Of a mask's IoU with the box, beside SAM's own rating."""


def within(proposal: Proposal, box: Box, size: Size) -> Mask:
    """The proposal's pixels in the box or, if it has none there, the whole box."""
    rows, columns, _ = place(box, size)
    inside, own = np.zeros(size[::-1], bool), proposal.mask(size)[rows, columns]
    inside[rows, columns] = own if own.any() else True
    return inside


def _box_of(logits_HW: np.ndarray) -> Box:
    rows, columns = (np.flatnonzero((logits_HW > 0).any(axis=axis)) for axis in (1, 0))
    return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1] if len(rows) else [0] * 4) / len(logits_HW)


def proposals_in(sam: Sam, photo: Photo, boxes: Sequence[Box], grid: tuple[int, int]) -> list[Proposal]:
    """For each box, the mask of SAM's that fills it best. `grid` is of the photo's patches."""
    blank = np.zeros([PIXELS_A_PATCH * side for side in grid], np.float32)
    pieces, image, found = [Piece(blank > 0, box, blank) for box in boxes], Image.fromarray(photo), {}
    for close_up in plan_close_ups(pieces):
        embedding = sam.embed(close_up.pixels(image))
        for first in range(0, len(close_up.pieces), PROMPTS_A_CALL):
            some = close_up.pieces[first : first + PROMPTS_A_CALL]
            prompts = np.array([close_up.within(piece.box) for piece in some])
            for piece, prompt, logits_MHW, quality_M in zip(
                some, prompts, *sam.decode(embedding, prompts), strict=True
            ):
                fit_M = box_overlaps(np.array(list(map(_box_of, logits_MHW))), prompt[None])[0][:, 0]
                best = (quality_M + FIT_WEIGHT * fit_M).argmax()
                found[id(piece)] = Proposal(logits_MHW[best], close_up.box, piece.box, blank)
    return [found[id(piece)] for piece in pieces]

"""Masks for boxes that are given. P prompts, M masks, H and W pixels."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from data_prep.geometry import Size
from wsl_models.inference.pipeline import Photo
from wsl_models.instances.close_ups import plan_close_ups
from wsl_models.instances.evidence import PIXELS_A_PATCH, Box, Piece, box_overlaps
from wsl_models.instances.proposals import Mask, Proposal, place_in
from wsl_models.instances.sam import Sam

PROMPTS_A_CALL = 16
FIT_WEIGHT = 2
"""Of a mask's IoU with the box, beside SAM's own rating."""
SEEN, MARGIN = 32, 0.2
"""The side at which a box's colours are compared, and the share of its sides that is seen round it."""
COLOUR_NOISE, ROUNDNESS = 4, 4


def within(proposal: Proposal, box: Box, size: Size) -> Mask:
    """The proposal's pixels in the box or, if it has none there, the whole box."""
    rows, columns, _ = place_in(box, size)
    inside, own = np.zeros(size[::-1], bool), proposal.mask(size)[rows, columns]
    inside[rows, columns] = own if own.any() else True
    return inside


def by_colour(photo: Photo, box: Box, size: Size) -> Mask:
    """With no SAM: the box's ellipse, bent to where the colours of its middle give way to those round it."""
    rows, columns, _ = place_in(
        (box + np.r_[-1, -1, 1, 1] * np.tile(box[2:] - box[:2], 2) * MARGIN).clip(0, 1), photo.shape[1::-1]
    )
    colours_HW3 = cv2.resize(photo[rows, columns], (SEEN, SEEN), interpolation=cv2.INTER_AREA).astype(np.float32)
    steps = (np.arange(SEEN) + 0.5) / SEEN
    down = ((rows.start + steps * (rows.stop - rows.start)) / len(photo) - box[1]) / max(box[3] - box[1], 1e-6)
    across = ((columns.start + steps * (columns.stop - columns.start)) / photo.shape[1] - box[0]) / max(
        box[2] - box[0], 1e-6
    )
    radii_HW = np.hypot(2 * down[:, None] - 1, 2 * across - 1)

    def likelihood(chosen_HW: Mask) -> NDArray[np.float32]:
        some_N3 = colours_HW3[chosen_HW] if chosen_HW.any() else colours_HW3.reshape(-1, 3)
        variance_3 = some_N3.var(axis=0) + COLOUR_NOISE**2
        return np.asarray(
            -(np.square(colours_HW3 - some_N3.mean(axis=0)) / variance_3 + np.log(variance_3)).mean(axis=2) / 2
        )

    logits_HW = (likelihood(radii_HW < 0.8) - likelihood(radii_HW > 1.1)).clip(-2, 2) + ROUNDNESS * (1 - radii_HW)
    window = np.array([columns.start, rows.start, columns.stop, rows.stop]) / np.tile(photo.shape[1::-1], 2)
    blurred_HW = np.asarray(cv2.GaussianBlur(logits_HW.astype(np.float32), (3, 3), 0), np.float32)
    return within(Proposal(blurred_HW, window, box, blurred_HW), box, size)


def _box_of(logits_HW: NDArray[np.float32]) -> Box:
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

"""Which parts of a photo SAM looks at, so that each piece is large enough in one of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsl_models.instances.evidence import PIXELS_A_PATCH, Box, Piece

FINE, COARSE = 448, 224
"""Sides in pixels. The first look at a photo is fine, and costs four of the others."""
CONTEXT = 3
"""A close-up's sides over its piece's."""
LEAST_SIDES = (6, 9, 13)
"""In patches. The first is taken that needs no more than `MAX_COARSE` close-ups."""
MAX_COARSE = 5
MAX_AREA = 0.45
"""Over this share of the photo, a close-up might as well be all of it."""
LEAST_PIXELS = 28
"""That a piece spans, in a close-up that it shares with another."""
WHOLE = np.array([0.0, 0, 1, 1])


class CloseUp(NamedTuple):
    box: Box
    side: int
    pieces: list[Piece]

    def pixels(self, photo: Image.Image) -> NDArray[np.uint8]:
        x0, y0, x1, y1 = self.box.clip(0, 1) * np.tile(photo.size, 2)
        return np.array(photo.resize((self.side,) * 2, Image.Resampling.BICUBIC, (x0, y0, x1, y1)))

    def within(self, box: Box) -> Box:
        """A box as shares of this one's sides."""
        return np.asarray((box - np.tile(self.box[:2], 2)) / np.tile(self.box[2:] - self.box[:2], 2))

    def shows(self, piece: Piece, patch: Box) -> bool:
        padded, box = self.within((piece.box + np.r_[-patch, patch]).clip(0, 1)), self.within(piece.box)
        large = (box[2:] - box[:2]).max() * self.side >= LEAST_PIXELS
        return bool(large and padded.min() >= -1e-9 and padded.max() <= 1 + 1e-9)


def _plan(pieces: Sequence[Piece], least: int) -> list[CloseUp]:
    patch, planned = PIXELS_A_PATCH / np.array(pieces[0].scores.shape[::-1]), list[CloseUp]()
    for piece in pieces:
        spans = (piece.box[2:] - piece.box[:2]) / patch
        sides = np.minimum(np.maximum(CONTEXT * spans, max(CONTEXT / 2 * spans.max(), least)) * patch, 1)
        corner = np.clip((piece.box[:2] + piece.box[2:] - sides) / 2, 0, 1 - sides)
        box = WHOLE if sides.prod() > MAX_AREA else np.r_[corner, corner + sides]
        shared = next((one for one in planned if one.box is box or one.shows(piece, patch)), None)
        if shared is None:
            planned.append(shared := CloseUp(box, FINE if box is WHOLE or not planned else COARSE, []))
        shared.pieces.append(piece)
    return planned


def plan_close_ups(pieces: Sequence[Piece]) -> list[CloseUp]:
    """For pieces in the order of their importance. Those that get no close-up are seen in the whole photo."""
    for least in LEAST_SIDES:
        planned = _plan(pieces, least) if pieces else []
        if sum((one.side / COARSE) ** 2 for one in planned) <= (FINE / COARSE) ** 2 + MAX_COARSE:
            return planned
    close = [one._replace(side=COARSE) for one in planned if one.box is not WHOLE][:MAX_COARSE]
    seen = {id(piece) for one in close for piece in one.pieces}
    return [*close, CloseUp(WHOLE, FINE, [piece for piece in pieces if id(piece) not in seen])]

"""Masks that may be objects, from prompting SAM where the maps are strong. P prompts, M masks, H and W pixels."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from data_prep.geometry import Size
from wsl_models.inference.pipeline import Photo
from wsl_models.instances.close_ups import WHOLE, CloseUp, plan_close_ups
from wsl_models.instances.evidence import Box, Evidence, Map, Piece, pieces, resampled
from wsl_models.instances.sam import Sam
from wsl_models.instances.usual import Form

MAX_BOXES, MIN_POINTS, MAX_POINTS, POINTS_A_ROUND = 6, 8, 32, 4
"""Prompts in one close-up."""
COVERED = 0.9
"""A piece needs no more points once masks cover this share of it."""
SAME, AGREEING = 0.9, 0.7
"""IoUs, of masks that are one proposal, and of those that vote for each other."""
CRUMB = 0.1
"""A mask loses its islands under this share of its largest."""
SIDE = 224
"""At which a close-up's masks are measured."""
Mask = NDArray[np.bool_]


def _without_crumbs(inside: Mask) -> Mask:
    """In place. Most masks are a small part of their frame, so only their box is searched."""
    x, y, width, height = cv2.boundingRect(inside.view(np.uint8))
    if (own := inside[y : y + height, x : x + width]).size:
        count, numbers, stats, _ = cv2.connectedComponentsWithStats(own.astype(np.uint8))
        if count > 2:
            areas = np.r_[0, stats[1:, 4]]
            own[:] = (areas >= CRUMB * areas.max())[numbers]
    return inside


def _inside(logits: Map) -> Mask:
    return _without_crumbs(logits > 0) if logits.max() > 0 else np.asarray(logits == logits.max())


def place_in(box: Box, size: Size) -> tuple[slice, slice, Size]:
    """A box's rows and columns in a frame, and its size, which is at least a pixel."""
    x0, y0, x1, y1 = (box * np.tile(size, 2)).round().astype(int).tolist()
    x0, y0 = min(x0, size[0] - 1), min(y0, size[1] - 1)
    width, height = max(x1 - x0, 1), max(y1 - y0, 1)
    return slice(y0, y0 + height), slice(x0, x0 + width), (width, height)


class Proposal(NamedTuple):
    logits: Map
    """Over the `window`, and positive inside."""
    window: Box
    box: Box
    cover: Map
    """The share of each of the maps' pixels that it covers."""
    quality: float = 0
    """SAM's own. The rest is 0 too for a piece of a map, which stands in where SAM sees no edge."""
    stability: float = 0
    votes: int = 0
    """The masks from points that agree with it. A box alone can make SAM draw an object that is not there."""
    contrast: float = 0
    """Of the colours across its outline, from 0 to 1."""

    @classmethod
    def of(cls, piece: Piece) -> Proposal:
        near = cv2.dilate(piece.inside.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
        return cls(
            np.where(near, piece.scores - 0.5, np.float32(-0.5)), WHOLE, piece.box, piece.inside.astype(np.float32)
        )

    def form(self) -> Form:
        inside = _inside(self.logits)
        sides = np.array(self.cover.shape[::-1]) / np.sqrt(self.cover.size)
        return Form.of(inside, (self.window[2:] - self.window[:2]) * sides / inside.shape[::-1])

    def soft_mask(self, size: Size) -> Map:
        rows, columns, own = place_in(self.window, size)
        inside = np.zeros(size[::-1], np.float32)
        inside[rows, columns] = (0.5 + resampled(self.logits, own) / 4).clip(0, 1)
        return inside

    def mask(self, size: Size) -> Mask:
        """Over the whole photo. It is never empty."""
        rows, columns, own = place_in(self.window, size)
        inside = np.zeros(size[::-1], bool)
        inside[rows, columns] = _inside(resampled(self.logits, own))
        return inside


def _contrast(inside: Mask, colours_HW3: Map) -> float:
    reach = max(2, int(0.15 * inside.sum() ** 0.5))
    mask, kernel = inside.view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)
    rims = mask - cv2.erode(mask, kernel), cv2.dilate(mask, kernel) - mask
    if not all(rim.any() for rim in rims):
        return 0
    means, deviations = np.array([cv2.meanStdDev(colours_HW3, mask=rim) for rim in rims]).swapaxes(0, 1)
    apart = np.square(means[0] - means[1]).sum()
    return float(apart / (apart + 2 * np.square(deviations).sum() + 1e-6))


class _Points:
    """Each is the deepest, strongest spot of a piece that no mask has covered yet."""

    def __init__(self, close_up: CloseUp, side: int) -> None:
        shape = close_up.pieces[0].scores.shape
        x0, y0, x1, y1 = close_up.box * np.tile(shape[::-1], 2)
        across, down = (x1 - x0) / side, (y1 - y0) / side
        matrix = np.array([[across, 0, x0 + across / 2 - 0.5], [0, down, y0 + down / 2 - 0.5]])

        def seen(values: NDArray) -> Map:
            options = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}
            return np.asarray(cv2.warpAffine(values.astype(np.float32), matrix, (side, side), **options))  # type: ignore[call-overload]

        self.left = np.array([seen(piece.inside) > 0.5 for piece in close_up.pieces], np.uint8)
        self.scores = [seen(piece.scores) for piece in close_up.pieces]
        self.unprompted, self.count = self.left.copy(), 0
        self.areas, self.prompted = self.left.sum(axis=(1, 2)), set[int]()

    def _best(self, at: int, left: NDArray[np.uint8]) -> tuple[bool, float, int, int, int, float]:
        """A piece with no point yet comes first."""
        depths = cv2.distanceTransform(np.pad(left, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
        y, x = divmod(int((worth := np.sqrt(depths) * self.scores[at] ** 2).argmax()), len(left))
        new = at not in self.prompted and depths[y, x] > 0
        room = left.sum() > (1 - COVERED) * self.areas[at] and depths[y, x] >= max(1.5, 0.06 * self.areas[at] ** 0.5)
        return new, float(worth[y, x]) * (new or room), at, x, y, float(depths[y, x])

    def next(self) -> NDArray[np.float64]:
        """Once all is covered, a few more go between the others, since one point may find only a part."""
        if not len(points := self._uncovered()) and self.count < MIN_POINTS:
            self.left = self.unprompted.copy()
            points = self._uncovered()
        self.count += len(points)
        return points

    def _uncovered(self) -> NDArray[np.float64]:
        apart, points = self.left.copy(), list[tuple[int, int]]()
        best = list(itertools.starmap(self._best, enumerate(apart)))
        while len(points) < POINTS_A_ROUND and max(best)[1]:
            *_, at, x, y, depth = max(best)
            points.append((x, y))
            self.prompted.add(at)
            cv2.circle(apart[at], (x, y), int(2 * depth + 1), (0,), -1)
            cv2.circle(self.left[at], (x, y), int(depth / 2 + 1), (0,), -1)
            cv2.circle(self.unprompted[at], (x, y), int(depth + 1), (0,), -1)
            best[at] = self._best(at, apart[at])
        return (np.reshape(points, (-1, 2)) + 0.5) / self.left.shape[1]

    def cover(self, logits_PMHW: Map, quality_PM: Map) -> None:
        """By each point's smallest good mask, so that a group's members each get a point."""
        good_PM = quality_PM >= 0.8 * quality_PM.max(axis=1, keepdims=True)
        smallest_P = np.where(good_PM, (logits_PMHW > 0).sum(axis=(2, 3)), np.inf).argmin(axis=1)
        self.left[:, (logits_PMHW[np.arange(len(smallest_P)), smallest_P] > 0).any(axis=0)] = 0


def _prompt(sam: Sam, pixels: Photo, close_up: CloseUp) -> tuple[Map, Map, int]:
    """Every mask's logits and quality, and how many of the first are from boxes."""
    embedding = sam.embed(pixels)
    found = [sam.decode(embedding, np.array([close_up.within(piece.box) for piece in close_up.pieces[:MAX_BOXES]]))]
    points = _Points(close_up, found[0][0].shape[-1])
    for _ in range(MAX_POINTS // POINTS_A_ROUND):
        if not len(prompts := points.next()):
            break
        found.append(sam.decode(embedding, prompts))
        points.cover(*found[-1])
    logits_PMHW, quality_PM = map(np.concatenate, zip(*found, strict=True))
    return logits_PMHW.reshape(-1, *logits_PMHW.shape[2:]), quality_PM.ravel(), found[0][1].size


def _look(sam: Sam, photo: Image.Image, close_up: CloseUp) -> Iterator[Proposal]:
    window, shape = close_up.box, close_up.pieces[0].scores.shape
    pixels = close_up.pixels(photo)
    logits_MHW, quality_M, from_boxes = _prompt(sam, pixels, close_up)
    small = cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    colours_HW3 = np.asarray(cv2.GaussianBlur(cv2.cvtColor(small, cv2.COLOR_RGB2Lab), (0, 0), 1.5), np.float32)
    flat = (logits_MHW > 0).reshape(len(quality_M), -1).astype(np.float32)
    areas_M, shared_MM = flat.sum(axis=1), (torch.from_numpy(flat) @ torch.from_numpy(flat).T).numpy()
    iou_MM, kept = shared_MM / np.maximum(areas_M[:, None] + areas_M - shared_MM, 1), list[int]()
    rows, columns, own = place_in(window, (shape[1], shape[0]))
    for at in np.argsort(-quality_M).tolist():
        logits = logits_MHW[at]
        if areas_M[at] < 2 or (iou_MM[at, kept] > SAME).any():
            continue
        if not (inside := _without_crumbs(cv2.resize(logits, (SIDE, SIDE)) > 0)).any():
            continue
        kept.append(at)
        x, y, width, height = cv2.boundingRect(inside.view(np.uint8))
        box = np.tile(window[:2], 2) + np.array([x, y, x + width, y + height]) / SIDE * np.tile(
            window[2:] - window[:2], 2
        )
        cover = np.zeros(shape, np.float32)
        cover[rows, columns] = cv2.resize(inside.astype(np.float32), own, interpolation=cv2.INTER_AREA)
        stability, votes = (logits > 1).sum() / (logits > -1).sum(), int((iou_MM[at, from_boxes:] > AGREEING).sum())
        yield Proposal(logits, window, box, cover, quality_M[at], stability, votes, _contrast(inside, colours_HW3))


def propose(sam: Sam, photo: Photo, each: Sequence[Evidence]) -> list[Proposal]:
    """They belong to no class. Every class's strongest piece comes before any class's second."""
    in_turns = itertools.zip_longest(*(pieces(evidence.scores) for evidence in each))
    close_ups = plan_close_ups([piece for turn in in_turns for piece in turn if piece])
    image = Image.fromarray(photo)
    return [proposal for close_up in close_ups for proposal in _look(sam, image, close_up)]

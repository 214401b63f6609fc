"""The boxes that a contour search would find at every cut of a map, from two passes over its pixels.

Pixels are added from the highest level down, and joined into regions that keep their box and area. The same from the
lowest level up gives the holes, whose contours count too. G is the true boxes.
"""

import numba
import numpy as np
from numpy.typing import NDArray

UNDECIDED = -1.0
"""In place of the largest contour's overlap, where only the area of holes or a tie would say which that is."""
LEFT, TOP, RIGHT, BOTTOM, AREA, EULER = range(6)
"""A region's columns. AREA is twice that of its outline less its holes, and EULER is 1 less the number of holes."""
Integers = NDArray[np.integer]
compiled = numba.njit(cache=True, nogil=True)


@compiled
def _overlap(left: int, top: int, right: int, bottom: int, side: int, true_G4: Integers) -> float:
    """The best IoU of the protocol's box round these pixels, which are counted from 1."""
    x0, y0, x1, y1 = left - 1, top - 1, min(right, side - 1), min(bottom, side - 1)
    best = 0.0
    for g in range(len(true_G4)):
        u0, v0, u1, v1 = true_G4[g, 0], true_G4[g, 1], true_G4[g, 2], true_G4[g, 3]
        both = max(min(x1, u1) - max(x0, u0) + 1, 0) * max(min(y1, v1) - max(y0, v0) + 1, 0)
        either = (x1 - x0 + 1) * (y1 - y0 + 1) + max(u1 - u0 + 1, 0) * max(v1 - v0 + 1, 0) - both
        best = max(best, both / max(either, 1))
    return best


@compiled
def _by_level(levels: NDArray[np.uint8]) -> tuple[Integers, Integers]:
    """Each pixel's row and column, from 1, in rising order of level, and where each level starts."""
    starts = np.zeros(257, np.int64)
    for level in levels.ravel():
        starts[level + 1] += 1
    starts = np.cumsum(starts)
    pixels, ends = np.empty((levels.size, 2), np.int16), starts.copy()
    for y in range(len(levels)):
        for x in range(len(levels)):
            at = ends[levels[y, x]]
            pixels[at, 0], pixels[at, 1] = y + 1, x + 1
            ends[levels[y, x]] += 1
    return pixels, starts


@compiled
def _grow(
    pixels: Integers, starts: Integers, side: int, holes: bool, true_G4: Integers, best: NDArray[np.float64]
) -> None:
    """Regions touch at corners, and holes only at sides. Region 0 is no region, and region 1 is the outside."""
    label = np.zeros((side + 2, side + 2), np.int32)
    if holes:
        label[0], label[-1], label[:, 0], label[:, -1] = 1, 1, 1, 1
    parent, living = np.arange(side * side // 2 + 3, dtype=np.int32), np.empty(side * side // 2 + 3, np.int32)
    regions = np.empty((len(parent), 6), np.int32)
    made, alive = 2, 0
    for step in range(255):
        cut = step if holes else 254 - step
        level = cut if holes else cut + 1
        for at in range(starts[level], starts[level + 1]):
            y, x = pixels[at, 0], pixels[at, 1]
            north, west, east, south = label[y - 1, x], label[y, x - 1], label[y, x + 1], label[y + 1, x]
            nw = ne = sw = se = np.int32(0)
            if not holes:
                nw, ne, sw, se = label[y - 1, x - 1], label[y - 1, x + 1], label[y + 1, x - 1], label[y + 1, x + 1]
            mine = seen = max(max(north, west), max(east, south), max(nw, ne), max(sw, se))
            if mine == 0:
                mine, living[alive], made, alive = made, made, made + 1, alive + 1
                regions[mine, :] = 0
                regions[mine, LEFT], regions[mine, TOP] = x, y
            while parent[mine] != mine:
                parent[mine] = parent[parent[mine]]
                mine = parent[mine]
            for other in (north, west, east, south, nw, ne, sw, se):
                if other != 0 and other != seen and other != mine:
                    while parent[other] != other:
                        other = parent[other]
                    if other != mine:
                        mine, other = min(mine, other), max(mine, other)
                        parent[other] = mine
                        for low, high, total in ((LEFT, RIGHT, AREA), (TOP, BOTTOM, EULER)):
                            regions[mine, low] = min(regions[mine, low], regions[other, low])
                            regions[mine, high] = max(regions[mine, high], regions[other, high])
                            regions[mine, total] += regions[other, total]
            label[y, x] = mine
            regions[mine, LEFT], regions[mine, RIGHT] = min(regions[mine, LEFT], x), max(regions[mine, RIGHT], x)
            regions[mine, TOP], regions[mine, BOTTOM] = min(regions[mine, TOP], y), max(regions[mine, BOTTOM], y)
            if not holes:  # A square of four pixel centres adds half its area with its third, and half with its last.
                n, w, e, s = int(north > 0), int(west > 0), int(east > 0), int(south > 0)
                euler = 1 - n - w - e - s
                for one, two, corner in ((n, w, nw > 0), (n, e, ne > 0), (s, w, sw > 0), (s, e, se > 0)):
                    regions[mine, AREA] += one + two + corner >= 2
                    euler += (one & two) - int(corner & (one + two == 0))
                regions[mine, EULER] += euler
        kept = 0
        for at in range(alive):
            if parent[living[at]] == living[at]:
                living[kept], kept = living[at], kept + 1
        alive = kept
        _score(regions, living[:alive], side, holes, true_G4, best[:, cut])


@compiled
def _score(
    regions: Integers, living: Integers, side: int, holes: bool, true_G4: Integers, best: NDArray[np.float64]
) -> None:
    if len(living) == 0:
        return
    largest, left, top, right, bottom, rim = living[0], side, side, 0, 0, int(holes)
    if not holes:
        best[1] = 0
    for region in living:
        x0, y0, x1, y1 = regions[region, LEFT], regions[region, TOP], regions[region, RIGHT], regions[region, BOTTOM]
        overlap = _overlap(x0 - rim, y0 - rim, x1 + rim, y1 + rim, side, true_G4)
        best[1] = max(best[1], overlap)
        left, top, right, bottom = min(left, x0), min(top, y0), max(right, x1), max(bottom, y1)
        if not holes and regions[region, AREA] >= regions[largest, AREA]:
            largest, best[0] = region, overlap
    if holes:
        return
    best[2] = _overlap(left, top, right, bottom, side, true_G4)
    for region in living:
        width, height = regions[region, RIGHT] - regions[region, LEFT], regions[region, BOTTOM] - regions[region, TOP]
        most = regions[region, AREA] if regions[region, EULER] == 1 else 2 * width * height
        if region != largest and most >= regions[largest, AREA]:
            best[0] = UNDECIDED


@compiled
def best_overlaps(levels: NDArray[np.uint8], true_G4: Integers) -> NDArray[np.float64]:
    """For a square map, the IoU of the largest contour, the best contour and the merged box, at each of 256 cuts."""
    best = np.full((3, 256), _overlap(1, 1, 0, 0, len(levels), true_G4))
    pixels, starts = _by_level(levels)
    for holes in (False, True):
        _grow(pixels, starts, len(levels), holes, true_G4, best)
    return best

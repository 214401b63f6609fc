"""The boxes that a contour search would find at every cut of a map, from two passes over its pixels.

Pixels are added from the highest level down, and joined into regions that keep their box and area. The same from the
lowest level up gives the holes, whose contours count too. A pixel is two bytes: its row and its column, each from 1.
G is the true boxes.
"""

import numba
import numpy as np
from numpy.typing import NDArray

TIED = -1.0
"""In place of the largest contour's overlap, where only the order of OpenCV's contours says which that is."""
ROW = 256
FIRST, LEFT, RIGHT, BOTTOM, SQUARES = range(5)
"""A region's columns. FIRST is its lowest pixel. SQUARES counts its blocks of four: its outline holds no less."""
CLOCKWISE = np.array([1, ROW + 1, ROW, ROW - 1, -1, -ROW - 1, -ROW, -ROW + 1])
Integers = NDArray[np.integer]
compiled = numba.njit(cache=True, nogil=True)


@compiled
def _overlap(left: int, top: int, right: int, bottom: int, side: int, true_G4: Integers) -> float:
    """The best IoU of the protocol's box round these pixels."""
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
    """The pixels in rising order of level, and where each level starts."""
    starts = np.zeros(257, np.int64)
    for level in levels.ravel():
        starts[level + 1] += 1
    starts = np.cumsum(starts)
    pixels, ends = np.empty(levels.size, np.uint16), starts.copy()
    for y in range(len(levels)):
        for x in range(len(levels)):
            pixels[ends[levels[y, x]]] = (y + 1) * ROW + x + 1
            ends[levels[y, x]] += 1
    return pixels, starts


@compiled
def _outline_area(label: Integers, first: int) -> float:
    """By the shoelace formula, on a walk round the region's outside."""
    at, turn, first_turn, twice = first, 0, -1, 0
    while True:
        for _ in range(8):
            if label[at + CLOCKWISE[turn]]:
                break
            turn = (turn + 1) % 8
        else:
            return 0
        if at == first and turn == first_turn:
            return abs(twice) / 2
        first_turn, then = turn if first_turn < 0 else first_turn, at + CLOCKWISE[turn]
        twice += at % ROW * (then // ROW) - then % ROW * (at // ROW)
        at, turn = then, (turn + 6) % 8


@compiled
def _differs(label: int, other: int) -> bool:
    return (label != 0) & (label != other)


@compiled
def _grow(
    pixels: Integers, starts: Integers, side: int, holes: bool, true_G4: Integers, best: NDArray[np.float64]
) -> None:
    """Regions touch at corners, and holes only at sides. Region 0 is no region, and region 1 is the outside."""
    grid = np.zeros((ROW, ROW), np.uint16)
    if holes:
        grid[0], grid[side + 1], grid[:, 0], grid[:, side + 1] = 1, 1, 1, 1
    label, most = grid.ravel(), side * side // 2 + 3
    parent, living, regions = np.arange(most, dtype=np.uint16), np.empty(most, np.uint16), np.empty((most, 5), np.int32)
    made, alive = 2, 0
    for step in range(255):
        cut = step if holes else 254 - step
        level = cut if holes else cut + 1
        for at in pixels[starts[level] : starts[level + 1]]:
            (y, x), above, below = divmod(at, ROW), np.uint16(at - ROW), np.uint16(at + ROW)
            north, west, east, south = label[above], label[np.uint16(at - 1)], label[at + 1], label[below]
            nw = ne = sw = se = np.uint16(0)
            if not holes:
                nw, ne = label[np.uint16(above - 1)], label[above + 1]
                sw, se = label[np.uint16(below - 1)], label[below + 1]
            mine = seen = max(max(north, west), max(east, south), max(nw, ne), max(sw, se))
            if mine == 0:
                mine, living[alive], made, alive = np.uint16(made), made, made + 1, alive + 1
                regions[mine, :] = 0
                regions[mine, FIRST], regions[mine, LEFT] = at, x
            while parent[mine] != mine:
                parent[mine] = parent[parent[mine]]
                mine = parent[mine]
            strangers = _differs(north, seen) | _differs(west, seen) | _differs(east, seen) | _differs(south, seen)
            if strangers | _differs(nw, seen) | _differs(ne, seen) | _differs(sw, seen) | _differs(se, seen):
                for other in (north, west, east, south, nw, ne, sw, se):
                    while parent[other] != other:
                        other = parent[other]
                    if _differs(other, mine):
                        mine, other = min(mine, other), max(mine, other)
                        parent[other] = mine
                        regions[mine, SQUARES] += regions[other, SQUARES]
                        for low, high in ((LEFT, RIGHT), (FIRST, BOTTOM)):
                            regions[mine, low] = min(regions[mine, low], regions[other, low])
                            regions[mine, high] = max(regions[mine, high], regions[other, high])
            label[at] = mine
            regions[mine, LEFT], regions[mine, RIGHT] = min(regions[mine, LEFT], x), max(regions[mine, RIGHT], x)
            regions[mine, FIRST], regions[mine, BOTTOM] = min(regions[mine, FIRST], at), max(regions[mine, BOTTOM], y)
            regions[mine, SQUARES] += (min(north, west, nw) > 0) + (min(north, east, ne) > 0)
            regions[mine, SQUARES] += (min(south, west, sw) > 0) + (min(south, east, se) > 0)
        kept = 0
        for region in living[:alive]:
            if parent[region] == region:
                living[kept], kept = region, kept + 1
        alive = kept
        if alive:
            _score(label, regions[living[:alive]], side, holes, true_G4, best[:, cut])


@compiled
def _score(
    label: Integers, regions: Integers, side: int, holes: bool, true_G4: Integers, best: NDArray[np.float64]
) -> None:
    lefts, tops, rights, bottoms = regions[:, LEFT], regions[:, FIRST] // ROW, regions[:, RIGHT], regions[:, BOTTOM]
    rim, overlaps = int(holes), np.empty(len(regions))
    for at in range(len(regions)):
        overlaps[at] = _overlap(lefts[at] - rim, tops[at] - rim, rights[at] + rim, bottoms[at] + rim, side, true_G4)
    best[1] = max(overlaps.max(), best[1] * holes)
    if not holes:
        best[2] = _overlap(lefts.min(), tops.min(), rights.max(), bottoms.max(), side, true_G4)
        rivals, largest = np.flatnonzero((rights - lefts) * (bottoms - tops) >= regions[:, SQUARES].max()), -1.0
        for rival in rivals:
            area = _outline_area(label, int(regions[rival, FIRST])) if len(rivals) > 1 else 0
            if area >= largest:
                best[0], largest = overlaps[rival] if area > largest or overlaps[rival] == best[0] else TIED, area


@compiled
def best_overlaps(levels: NDArray[np.uint8], true_G4: Integers) -> NDArray[np.float64]:
    """The IoU of the largest contour, the best contour and the merged box, at 256 cuts of a map under 255 square."""
    best = np.full((3, 256), _overlap(1, 1, 0, 0, len(levels), true_G4))
    pixels, starts = _by_level(levels)
    for holes in (False, True):
        _grow(pixels, starts, len(levels), holes, true_G4, best)
    return best

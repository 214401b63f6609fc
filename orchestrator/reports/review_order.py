"""The order in which correcting photos teaches most."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from data_prep.exports.labels import LabelledPhoto


def _doubts(photo: LabelledPhoto) -> dict[int, float]:
    """For each class, how much there is to check. Every object is an example, and an unsure one is a better one."""
    each = defaultdict[int, float](float, dict.fromkeys(photo.tags or (), 0.5))
    for found in photo.objects:
        each[found.label] += found.score * (1.5 - found.score)
    return each


def review_order(photos: Iterable[LabelledPhoto]) -> list[int]:
    """Rows. Classes take turns, the one with the fewest corrected photos first. Photos of nothing come last."""
    doubts, taught, rest = dict[int, dict[int, float]](), Counter[int](), list[tuple[bool, int]]()
    waiting = defaultdict[int, list[tuple[float, int]]](list)
    for photo in photos:
        if (own := _doubts(photo)) and not photo.by_user:
            doubts[photo.row] = own
            for label in own:
                waiting[label].append((sum(map(math.sqrt, own.values())) + math.sqrt(own[label]), photo.row))
        else:
            taught.update(own.keys())
            rest.append((photo.by_user, photo.row))
    for some in waiting.values():
        some.sort()
    turns, order = sorted((taught[label], label) for label in waiting), []
    while turns:
        count, label = heapq.heappop(turns)
        if count == taught[label] and (row := waiting[label].pop()[1]) in doubts:
            order.append(row)
            taught.update(doubts.pop(row).keys())
        if waiting[label]:
            heapq.heappush(turns, (taught[label], label))
    return order + [row for _, row in sorted(rest)]

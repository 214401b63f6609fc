"""Classes whose labels should not be trusted, judged with no truth: by their tags, and by their objects' scores."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from data_prep.exports.labels import LabelledPhoto

MIN_PHOTOS, MIN_CORRECTED = 10, 5
NEARLY_ALL = 0.9
MIN_SCORE = 0.5
"""For the median over a class's photos of its best object's score."""


class Doubt(NamedTuple):
    name: str
    cause: str
    remedy: str


def audit_classes(
    photos: Iterable[LabelledPhoto], names: Sequence[str], evidence: Sequence[str] = (), learns: bool = False
) -> list[Doubt]:
    """A class has at most one: the first cause that holds. If the model `learns`, corrections mend what tags lack."""
    corrected = Counter[int]()
    best, pairs, total = defaultdict[int, list[float]](list), Counter[tuple[int, int]](), 0
    for photo in photos:
        total += 1
        corrected.update({found.label for found in photo.objects if found.by_user and learns})
        scores = {found.label: found.score for found in reversed(photo.objects)}
        pairs.update(itertools.permutations(photo.tags or (), 2))
        for tag in photo.tags or ():
            best[tag].append(scores.get(tag, 0))
    twins = {a: b for (a, b), both in pairs.items() if both >= NEARLY_ALL * max(len(best[a]), len(best[b]))}

    def from_tags(label: int) -> tuple[str, str] | None:
        count = len(best[label])
        if count >= NEARLY_ALL * total:
            where = "no photo is without this tag" if count == total else f"{count:,} of {total:,} photos have this tag"
            return f"{where}, so little shows what it names", "Add photos of the same kind that lack it"
        if count < MIN_PHOTOS:
            return f"it is on only {count} photo{'s' * (count > 1)}", f"Add more, to have at least {2 * MIN_PHOTOS}"
        if label in twins:
            return f"it nearly always comes with {names[twins[label]]}", "Add photos that have only one of the two"
        if evidence and evidence[label] == "unclear":
            cause = "its subject is much like other classes', so the tag may name a detail in it"
            return cause, "If so, add untagged photos of the subject without it, or set evidence=detail"
        return None

    def doubt(label: int) -> tuple[str, str] | None:
        if corrected[label] < MIN_CORRECTED and (found := from_tags(label)):
            return found
        if (usual := statistics.median(best[label])) < MIN_SCORE:
            cause = f"its best object usually scores only {usual:.2f}, as where edges are faint or objects crowd"
            return cause, "Check its photos in the report. Closer photos may help, and more that lack it"
        return None

    return [Doubt(names[label], *found) for label in sorted(best) if (found := doubt(label))]

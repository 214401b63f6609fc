"""Classes from names that people typed, where `Cat` and `cat ` are one class."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from data_prep.sources.sample import ClassInfo, Sample, Source
from data_prep.sources.tags import TagOptions, nothing_note
from data_prep.sources.words import fold


def _clean(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _key(name: str) -> str:
    return fold(_clean(unicodedata.normalize("NFKC", name))).rstrip(".\0") or name


class ClassNames:
    """Sorted by name, each in its commonest spelling."""

    def __init__(self, names: Iterable[str]) -> None:
        counts = Counter(names)
        spellings = {_key(name): _clean(name) for name in sorted(counts, key=lambda n: (counts[n], n))}
        self.infos = [ClassInfo(spellings[key], spellings[key]) for key in sorted(spellings)]
        labels = {key: label for label, key in enumerate(sorted(spellings))}
        self._labels = {name: labels[_key(name)] for name in counts}

    def tags(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(sorted({self._labels[name] for name in names}))


class Tagged(NamedTuple):
    name: str
    image: str
    split: str | None
    tags: list[str]


def tagged_source(photos: Sequence[Tagged], options: TagOptions, origin: str, unused: Iterable[str] = ()) -> Source:
    """`unused` are classes too, though no photo may have them."""
    counts = Counter(name for photo in photos for name in dict.fromkeys(photo.tags))
    nothing = Counter({name: count for name, count in counts.items() if options.means_nothing(name)})
    names = (name for photo in photos for name in photo.tags if name not in nothing)
    classes = ClassNames([*itertools.filterfalse(options.means_nothing, unused), *names])
    samples = [
        Sample(name, image, split, classes.tags(tag for tag in tags if tag not in nothing))
        for name, image, split, tags in photos
    ]
    return Source(classes.infos, samples, nothing_note(nothing), origin)

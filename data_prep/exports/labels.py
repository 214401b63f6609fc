"""What a model found in photos, as every export takes it."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

import numpy as np

from data_prep.errors import UserError
from data_prep.exports.identities import Identity
from data_prep.exports.instances import Instance
from data_prep.geometry import Size
from data_prep.masks import Mask
from data_prep.parallel import thread_map
from data_prep.storage import Location
from data_prep.storage.checked import read_checked, write_checked

MIN_SCORE = 0.05
"""By default. Fainter objects are nearly always wrong."""


def labeller_of(item: Instance | LabelledPhoto) -> str:
    return "user" if item.by_user else "model"


class LabelledPhoto(NamedTuple):
    row: int
    name: str
    size: Size
    objects: list[Instance]
    """The most certain first."""
    tags: list[int] | None = None
    by_user: bool = False
    """Whether the user corrected it."""

    @property
    def certainty(self) -> float:
        """That of the least certain class's best object. With nothing found, it is 0."""
        return min({found.label: found.score for found in reversed(self.objects)}.values(), default=0)

    def numbered(self) -> Mask:
        """Each pixel's object, from 1. The more certain wins."""
        numbers = np.zeros(self.size[::-1], np.uint16)
        for number, found in reversed(list(enumerate(self.objects, start=1))):
            numbers[found.mask()] = number
        return numbers


class TagIssue(NamedTuple):
    """A photo whose tags are likely wrong."""

    tag: int | None
    """The tag that it least seems to have."""
    instead: int


@dataclass(frozen=True)
class LabelStore:
    """Labelled photos in files, so that memory need not hold them. They come back in the order of their rows."""

    folder: Location
    min_score: float = 0
    """Fainter objects are stored, but do not come back."""

    def add(self, photos: Sequence[LabelledPhoto]) -> None:
        if photos:
            write_checked(self.folder / f"{photos[0].row:010d}.part", json.dumps(photos).encode())

    def _parts(self) -> Iterator[tuple[Location, bytes | None]]:
        for path in sorted(entry.path for entry in self.folder.walk() if entry.path.endswith(".part")):
            yield self.folder / path, read_checked(self.folder / path)

    def rows(self) -> set[int]:
        """Those that are stored and sound. A damaged part is dropped."""
        found = set[int]()
        for file, data in self._parts():
            if data is None:
                file.delete()
            else:
                found.update(row for row, *_ in json.loads(data))
        return found

    def __iter__(self) -> Iterator[LabelledPhoto]:
        for file, data in self._parts():
            if data is None:
                raise UserError(f"{file} is damaged. Repeat the command, which makes it again.")
            for row, name, size, objects, *rest in json.loads(data):
                sure = [found for found in starmap(Instance, objects) if found.score >= self.min_score]
                yield LabelledPhoto(row, name, tuple(size), sure, *rest)


@dataclass(frozen=True)
class Labels:
    folder: str
    """The name of the folder that photos' names start from."""
    classes: list[str]
    photos: LabelStore
    image: Callable[[int], bytes]
    """A row's file."""
    category_ids: Sequence[int]
    identities: Sequence[Identity]
    """By row."""

    def each[Value](self, function: Callable[[LabelledPhoto], Value]) -> list[Value]:
        return list(thread_map(function, self.photos))

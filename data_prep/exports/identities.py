"""The ids in a COCO file: the user's own where there are any, and otherwise ones that more photos do not change."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from data_prep.dataset.manifest import ClassEntry

ID_BYTES = 6
"""JavaScript holds such a number exactly."""


class Identity(NamedTuple):
    id: int | str
    file_name: str


def category_ids(classes: Sequence[ClassEntry]) -> list[int]:
    """From 1, unless the source numbers its classes apart from naming them."""
    given = [int(entry.id) for entry in classes if entry.id.isdecimal()]
    is_numbered = len(set(given)) == len(classes) and any(entry.id != entry.name for entry in classes)
    return given if is_numbered else list(range(1, len(classes) + 1))


def identities(names: Sequence[str], listed_as: Sequence[tuple[int | str, str]] | None = None) -> list[Identity]:
    """The source's ids cannot stay if two photos share one, as those of two COCO files may."""
    if listed_as and len({key for key, _ in listed_as}) == len(names):
        own_names = len({name for _, name in listed_as}) == len(names)
        return [Identity(key, own if own_names else name) for (key, own), name in zip(listed_as, names, strict=True)]
    made, taken = {}, {0}
    for name in sorted(names):
        number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:ID_BYTES])
        while number in taken:
            number += 1
        taken.add(number)
        made[name] = number
    return [Identity(made[name], name) for name in names]

"""What several formats need: long JSON arrays, and safe file names."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from data_prep.exports.labels import LabelledPhoto
from data_prep.serialization import digest_of


def json_list(items: Iterable[Any]) -> Iterator[str]:
    """A JSON array in pieces, with an item on each line."""
    yield "["
    for at, item in enumerate(items):
        yield f"{',' * bool(at)}\n{json.dumps(item)}"
    yield "\n]"


def flat_stems(names: Sequence[str]) -> list[str]:
    """For each, a plain file name with no folder or extension, that no other has in any letter case."""
    stems = [re.sub(r"[^\w-]+", "_", posixpath.splitext(name)[0], flags=re.ASCII)[-150:] for name in names]
    uses = Counter(stem.lower() for stem in stems)
    each = zip(stems, names, strict=True)
    return [stem if uses[stem.lower()] == 1 else f"{stem}-{digest_of(name)[:10]}" for stem, name in each]


def flat_names(photos: Iterable[LabelledPhoto]) -> dict[int, str]:
    """By row."""
    names = {photo.row: photo.name for photo in photos}
    return dict(zip(names, flat_stems(list(names.values())), strict=True))

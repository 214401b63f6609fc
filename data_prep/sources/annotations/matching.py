"""Finding a photo or a class again under the name that another tool gave it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

from data_prep.errors import UserError
from data_prep.exports.writing import flat_stems
from data_prep.images import is_image_name
from data_prep.sources.tree import tidy
from data_prep.sources.words import fold, listed, plain

_ADDED = re.compile(r"^[0-9a-f]{8}(-|__)|_(jpe?g|png|bmp|tiff?|webp)\.rf\.[0-9a-f]+$")
"""To a file's name, by Label Studio and by Roboflow."""


def _parts(name: str) -> tuple[str, ...]:
    path = fold(tidy(name))
    return tuple((posixpath.splitext(path)[0] if is_image_name(path) else path).split("/"))


class PhotoNames:
    """Folders in front of a name, its extension and its letter case may differ. Our own exports' names count too."""

    def __init__(self, names: Sequence[str], others: Iterable[tuple[int, str]] = ()) -> None:
        self.names, self._exact, self._by_ending = names, defaultdict(set), defaultdict(set)
        self._folders = set[tuple[int, str]]()
        for at, name in [*enumerate(names), *others]:
            self._exact[name].add(at)
            parts = _parts(name)
            self._folders.update(enumerate(reversed(parts[:-1]), start=1))
            for start in range(len(parts)):
                self._by_ending[parts[start:]].add((at, start == 0))
        for at, flat in enumerate(flat_stems(names)):
            self._by_ending[fold(flat),].add((at, True))

    def _fits(self, name: str) -> Iterator[set[int]]:
        """The likeliest first. A file in one of the photos' folders is not its namesake in another."""
        yield self._exact.get(name, set())
        *folders, last = _parts(unquote(name).replace("?d=", ""))
        for parts in (own := _parts(name), (*folders, last), (*folders, _ADDED.sub("", last))):
            for start in range(len(parts)):
                fitting = self._by_ending.get(parts[start:], set())
                yield {at for at, is_whole in fitting if is_whole}
                if not start or (len(parts) - start, parts[start - 1]) not in self._folders:
                    yield {at for at, _ in fitting}
        for start in range(len(own) - 1):
            (flat,) = flat_stems(["/".join(own[start:]) + ".jpg"])
            yield {at for at, _ in self._by_ending.get((flat,), ())}

    def find(self, name: str) -> int | None:
        """The photo whose path ends most like this one. A name that fits several is refused."""
        found = next(filter(None, self._fits(name)), None)
        if found and len(found) > 1:
            names = listed(self.names[at] for at in sorted(found))
            raise UserError(f"The name {name!r} fits several photos: {names}. Give each its folders too.")
        return min(found) if found else None


def class_places(names: Iterable[str], known: Sequence[str]) -> dict[str, int]:
    """Of those that are known. Letter case and punctuation count only where they tell two classes apart."""
    places: dict[str, int] = {}
    wanted = set(names)
    for key in (str, fold, plain):
        by_key = defaultdict(list)
        for at, name in enumerate(known):
            by_key[key(name)].append(at)
        places = {name: by_key[key(name)][0] for name in wanted if key(name) and len(by_key[key(name)]) == 1} | places
    return places

"""A source's files, listed once, and found again under the names that people give them."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from data_prep.errors import UserError
from data_prep.images import is_image_name
from data_prep.limits import MAX_ANNOTATION_BYTES
from data_prep.parallel import IO_THREADS, thread_map
from data_prep.sources.archives import is_archive
from data_prep.sources.files import File, SourceFiles
from data_prep.sources.sample import Sample
from data_prep.sources.tags import TagOptions
from data_prep.sources.words import fold, listed
from data_prep.storage import MARKER, LocalLocation, Location
from data_prep.storage.output_folder import LEDGER, read_ledger

CORRECTIONS_MARK = "wslab_corrections"
"""The first key in a file of corrections."""
_SAVED = re.compile(r"corrections[^/]*\.json$", re.IGNORECASE)
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "lost+found", "$recycle.bin", "system volume information"}


def _is_clutter(name: str) -> bool:
    return (name.startswith((".", "~$")) and name not in (MARKER, LEDGER)) or name.lower() in _CLUTTER


def tidy(path: str) -> str:
    """A path from an annotation file, with forward slashes and no `./`."""
    return posixpath.normpath(path.strip().replace("\\", "/")) if path.strip() else ""


def stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


class Reading(NamedTuple):
    """What the user says of how to read a source."""

    layout: str | None = None
    layout_option: str = "--format"
    """By which the command takes that."""
    year: str | None = None
    """The edition to take, where a folder holds several."""
    tags: Location | None = None
    """An annotation file that lies elsewhere, and is read as if it were beside the images."""
    tag_options: TagOptions = TagOptions()


AS_FOUND = Reading()


class Tree:
    """Paths are relative to `root`. Only listed files are ever found, so an annotation cannot point outside it."""

    def __init__(self, source: Location, reading: Reading = AS_FOUND, with_ours: bool = False) -> None:
        """Results that wslab wrote and corrections that it saved are left out, unless `with_ours`."""
        self.layout, self.layout_option, self.year, tags, self.tag_options = reading
        self.chosen = source.name if source.exists() else None
        """The annotation file, where the user named one in place of a folder."""
        self.root = source.parent if self.chosen else source
        self.files = {entry.path: File(entry.size, entry.stamp) for entry in self.root.walk(_is_clutter)}
        ours = tuple(path.removesuffix(MARKER) for path in self.files if posixpath.basename(path) == MARKER)
        if "" in ours:
            raise UserError(f"{source} is a wslab dataset or workspace. Give the folder of the original images.")
        if ours:
            self.files = {path: value for path, value in self.files.items() if not path.startswith(ours)}
        if not with_ours:
            self._leave_out_ours()
        self.tags = tags
        if tags and self.files:
            if (size := tags.size()) is None:
                raise UserError(f"There is no file {tags}. Check the path.")
            self.chosen, self.files[tags.name] = tags.name, File(size, 0)
        if not self.files:
            raise UserError(f"There are no files at {source}. Check the path.")

    def _leave_out_ours(self) -> None:
        for ledger in [path for path in self.files if posixpath.basename(path) == LEDGER]:
            for written in (LEDGER, *read_ledger(self.root / ledger).files):
                self.files.pop(ledger.removesuffix(LEDGER) + written, None)
        for path in [path for path in self.files if _SAVED.search(path) and path != self.chosen]:
            if CORRECTIONS_MARK.encode() in (self.root / path).read(0, 200):
                del self.files[path]

    def add(self, archived: dict[str, File]) -> None:
        """List files that lie in archives, as if they had been unpacked."""
        self.files |= archived
        for listing in ("images", "others", "_by_stem"):
            vars(self).pop(listing, None)

    def map_files[Item, Value](self, function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
        """For a function that reads a few bytes. On a disk, threads would cost more than they save."""
        return map(function, items) if isinstance(self.root, LocalLocation) else thread_map(function, items, IO_THREADS)

    def files_of(self, samples: Iterable[Sample]) -> SourceFiles:
        """What another process needs to read these samples."""
        listed = ((path, self.files.get(path)) for sample in samples for path in sample.files)
        return SourceFiles(self.root, {path: file for path, file in listed if file and file.archive})

    @functools.cached_property
    def images(self) -> list[str]:
        return sorted(filter(is_image_name, self.files))

    @functools.cached_property
    def others(self) -> list[str]:
        return sorted(path for path in self.files if not is_image_name(path))

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in sorted(self.files):
            found[fold(stem(path))].append(path)
        return dict(found)

    def named(self, *names: str) -> list[str]:
        """The annotation files with one of these lower-case names, in any folder."""
        return [path for path in self.others if fold(posixpath.basename(path)) in names]

    def find(self, *parts: str) -> str | None:
        """The file at this path, in any letter case."""
        path = tidy(posixpath.join(*parts))
        if path in self.files:
            return path
        return next((other for other in self._by_stem.get(fold(stem(path)), ()) if fold(other) == fold(path)), None)

    def find_image(self, *parts: str) -> str | None:
        """The image at this path, which may lack its extension."""
        path = tidy(posixpath.join(*parts))
        if is_image_name(path) and (found := self.find(path)):
            return found
        return next((other for other in self._with_stem(path) if fold(_bare(other)) == fold(path)), None)

    def _with_stem(self, path: str) -> Iterator[str]:
        return filter(is_image_name, self._by_stem.get(fold(posixpath.basename(path)), ()))

    def search(self, path: str, droppable: int = 0) -> list[str]:
        """The images whose paths end most like `path`, of which the first `droppable` folders need not match."""
        if found := self.find_image(path):
            return [found]
        wanted = fold(path).split("/")[::-1]
        named = is_image_name(path)
        matches: dict[int, list[str]] = defaultdict(list)
        for other in self._with_stem(stem(path) if named else path):
            parts = fold(other if named else _bare(other)).split("/")[::-1]
            matches[len(posixpath.commonprefix([wanted, parts]))].append(other)
        best = max(matches, default=0)
        return matches[best] if best >= max(1, len(wanted) - droppable) else []

    def read(self, path: str) -> bytes:
        """An annotation file's bytes."""
        return self._annotation(path).read()

    def text(self, path: str) -> str:
        return self._annotation(path).text()

    def _annotation(self, path: str) -> Location:
        file = self.tags if self.tags and path == self.chosen else self.root / path
        if self.files[path].size > MAX_ANNOTATION_BYTES:
            raise UserError(f"{file} is over the limit of {MAX_ANNOTATION_BYTES / 1e9:g} GB. Split it.")
        return file


def _bare(path: str) -> str:
    return posixpath.splitext(path)[0]


def unpacking_hint(tree: Tree) -> str:
    """A sentence on the source's archives that are not read, if it has any."""
    read = {file.archive for file in tree.files.values()}
    names = [posixpath.basename(path) for path in tree.others if is_archive(path) and path not in read]
    return f"Archives are not read, except ImageNet's under their own names: unpack {listed(names)}. " if names else ""


def left_out(paths: Iterable[str], reason: str) -> list[str]:
    """A note on files that a layout does not take, if there are any."""
    paths = sorted(paths)
    return [f"Left out {reason} ({len(paths):,}): {listed(paths)}"] if paths else []

"""The photos that `predict` is given: files, folders, or a dataset."""

import bisect
import itertools
import posixpath
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow.compute as pc

from data_prep.dataset import index, manifest
from data_prep.dataset.manifest import ClassEntry
from data_prep.dataset.reader import Dataset
from data_prep.dataset.records import as_unicode
from data_prep.errors import BadFile, UserError
from data_prep.exports.identities import Identity, category_ids, identities
from data_prep.exports.labels import Labels, LabelStore
from data_prep.limits import MAX_IMAGE_BYTES
from data_prep.sources.files import SourceFiles
from data_prep.sources.tree import Tree
from data_prep.storage import MARKER, Location, locate
from orchestrator.workspace import Workspace


class PhotoSet(NamedTuple):
    folder: str
    names: list[str]
    read: Callable[[int], bytes]
    identities: list[Identity]

    def labels(self, classes: Sequence[ClassEntry], found: LabelStore) -> Labels:
        names = [entry.name for entry in classes]
        return Labels(self.folder, names, found, self.read, category_ids(classes), self.identities)


def of_dataset(dataset: Dataset, split: str | None = None) -> PhotoSet:
    splits = [dataset.split(name) for name in ([split] if split else dataset.manifest.splits)]
    starts = [0, *itertools.accumulate(map(len, splits))]

    def read(row: int) -> bytes:
        at = bisect.bisect(starts, row) - 1
        return splits[at].image(row - starts[at])

    names = [name for one in splits for name in one.rows["name"].to_pylist()]
    if len(set(names)) < len(names):
        names = [f"{one.name}/{name}" for one in splits for name in one.rows["name"].to_pylist()]
    if (listed_as := index.load_listed_as(dataset.location, dataset.manifest.index)) and split:
        listed_as = list(itertools.compress(listed_as, pc.equal(dataset.index["split"], split).to_pylist()))
    return PhotoSet(dataset.location.name, names, read, identities(names, listed_as))


def _of_files(places: Sequence[Location]) -> PhotoSet:
    """Names start from the folder that holds them all."""
    folders = [str(place.parent if place.exists() else place) for place in places]
    if len({folder.split("/")[2] if "://" in folder else "" for folder in folders}) > 1:
        raise UserError("The images are in several places. Give those on disk, or those of one bucket.")
    root = locate("/".join(posixpath.commonprefix([folder.split("/") for folder in folders])) or "/")
    paths = set()
    for place in places:
        inside = str(place).removeprefix(str(root)).strip("/")
        paths |= {inside} if place.exists() else {posixpath.join(inside, path) for path in Tree(place).images}
    if not (ordered := sorted(paths)):
        raise UserError(f"There are no images in {root}. Check the path.")

    def read(row: int) -> bytes:
        if ((root / ordered[row]).size() or 0) > MAX_IMAGE_BYTES:
            raise BadFile(f"the file is over the limit of {MAX_IMAGE_BYTES / 1e9:g} GB")
        return SourceFiles(root).read(ordered[row])

    names = list(map(as_unicode, ordered))
    return PhotoSet(root.name, names, read, identities(names))


def find_photos(given: Sequence[str], split: str | None, workspace: Workspace) -> PhotoSet:
    """A file or folder of the user's comes before a dataset of the same name in the workspace."""
    if not (places := list(map(locate, given))):
        raise UserError("No images are given. Name files, folders or a dataset.")
    if len(given) == 1 and not places[0].exists():
        place = places[0] if any(places[0].walk()) else workspace.dataset(given[0])
        if (place / manifest.FILE).exists() and (place / MARKER).exists():
            return of_dataset(Dataset(place), split)
    if split:
        raise UserError("--split is for a dataset. Drop it, or give one dataset.")
    return _of_files(places)

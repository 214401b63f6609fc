"""Masks that lie among class folders, and are no photos."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from data_prep.masks import InstanceImages, NoObjects
from data_prep.sources.sample import Source
from data_prep.sources.tree import left_out, stem
from data_prep.sources.words import fold

_ENDING = r"[_-](?:mask|gt)(?:_\d+)?"
_ABOVE = re.compile(rf"(.*/|)ground[ _-]?truths?/([^/]+)/([^/]+?)(?:{_ENDING})?(?:/[^/]+|\.\w+)")
_BELOW = re.compile(rf"(.+)/(?:masks?|ground[ _-]?truths?)/([^/]+?)(?:{_ENDING})?\.\w+")
_BESIDE = re.compile(rf"(.+)/([^/]+){_ENDING}\.\w+")


def _places(path: str) -> Iterator[str]:
    """Where a mask's photo could be, with no extension."""
    if match := _ABOVE.fullmatch(path):
        yield from (f"{match[1]}{split}{match[2]}/{match[3]}" for split in ("test/", "val/", "", "train/"))
    elif match := _BELOW.fullmatch(path):
        yield from (f"{match[1]}/{inner}{match[2]}" for inner in ("images/", "image/"))
    elif match := _BESIDE.fullmatch(path):
        yield f"{match[1]}/{match[2]}"


def find_masks(images: Sequence[str]) -> dict[str, str | None]:
    """Each with its photo. Only one under `ground_truth/` is a mask even with none."""
    places = {image: some for image in images if (some := list(_places(fold(image))))}
    photos = {fold(posixpath.join(posixpath.dirname(image), stem(image))): image for image in images if places}
    found = {mask: next(filter(None, map(photos.get, some)), None) for mask, some in places.items()}
    return {mask: photo for mask, photo in found.items() if photo or _ABOVE.fullmatch(fold(mask))}


def add_masks(source: Source, masks: Mapping[str, str | None]) -> None:
    """Untagged photos in a split with masks get an empty one."""
    files = defaultdict(list)
    for mask, photo in masks.items():
        files[photo].append(mask)
    for sample in source.samples:
        if sample.tags and sample.image in files:
            sample.mask = InstanceImages(tuple(files[sample.image]), (), sample.tags[0])
    masked = {sample.split for sample in source.samples if sample.mask}
    for sample in source.samples:
        if not sample.tags and sample.split in masked:
            sample.mask = NoObjects(sample.image)
    source.notes += [f"Taken as masks, and not as photos: {len(masks):,} files, such as {min(masks)}."] if masks else []
    source.notes += left_out(files[None], "masks that fit no photo")

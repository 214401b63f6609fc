"""The user's corrections to the labels in a folder. Each round adds to them, and none is ever dropped."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from data_prep.dataset.reader import Split
from data_prep.errors import UserError
from data_prep.exports.identities import Identity
from data_prep.exports.labels import LabelledPhoto
from data_prep.exports.writing import json_list
from data_prep.geometry import same_shape
from data_prep.serialization import digest_of
from data_prep.sources.annotations.matching import PhotoNames, class_places
from data_prep.sources.annotations.reading import of_json, read_annotations
from data_prep.sources.annotations.types import AnnotatedPhoto, Edges
from data_prep.sources.layouts.coco_masks import Runs
from data_prep.sources.tree import CORRECTIONS_MARK
from data_prep.sources.words import listed
from data_prep.storage import Location
from data_prep.storage.output_folder import edited

KEPT, COCO = "corrections-kept.json", "coco.json"
WRITTEN, BACKUPS = ".wslab-written", ".wslab-edited"
"""Digests of each photo's labels in every round, and the user's own versions of coco.json."""
FORMAT_VERSION = 1
FEW_EMPTY = 3, 0.25
"""In another tool's file, this number or share of the photos may have lost every object. More were passed over."""


class Drawn(NamedTuple):
    label: int
    box: Edges
    rle: dict[str, Any] | None


class Correction(NamedTuple):
    """In the pixels of the upright photo."""

    objects: list[Drawn]
    to_find: list[int]
    """Classes that the photo has, whose objects are left to the model."""

    @property
    def tags(self) -> list[int]:
        return sorted({*self.to_find, *(one.label for one in self.objects)})


class _Mismatch(Exception):
    """Why an entry does not apply to its photo."""


def _digest(name: str, objects: Iterable[tuple[str, Sequence[float], Any]], masks: bool) -> str:
    each = ([label, list(map(round, box)), rle["counts"] if masks and rle else ""] for label, box, rle in objects)
    return digest_of([name, sorted(each)])[:12]


def dumps(photos: Sequence[AnnotatedPhoto]) -> Iterator[str]:
    """As COCO, in the form that the report saves."""
    names = sorted({name for photo in photos for name in (*photo.to_find, *(one.name for one in photo.objects))})
    ids = {name: key for key, name in enumerate(names, start=1)}

    def image(key: int, photo: AnnotatedPhoto) -> dict[str, Any]:
        (width, height), to_find = photo.frame or (0, 0), [ids[name] for name in photo.to_find]
        entry = {"id": key, "file_name": photo.name, "width": width, "height": height}
        return entry | {"wslab_hash": photo.hash, "wslab_to_find": to_find}

    def annotations() -> Iterator[dict[str, Any]]:
        for key, photo in enumerate(photos, start=1):
            for name, (x0, y0, x1, y1), outline, *_ in photo.objects:
                shape: Any = [] if isinstance(outline, Runs | None) else [list(points) for points in outline]
                if isinstance(outline, Runs):
                    counts = outline.counts if isinstance(outline.counts, str) else outline.counts.tolist()
                    shape = {"size": [outline.height, outline.width], "counts": counts}
                box = [round(value, 8) for value in (x0, y0, x1 - x0, y1 - y0)]
                yield {"image_id": key, "category_id": ids[name], "bbox": box, "segmentation": shape}

    yield f'{{"{CORRECTIONS_MARK}": {FORMAT_VERSION},\n"categories": '
    yield from json_list({"id": key, "name": name} for name, key in ids.items())
    yield ',\n"images": '
    yield from json_list(image(key, photo) for key, photo in enumerate(photos, start=1))
    yield ',\n"annotations": '
    yield from json_list({"id": key} | item for key, item in enumerate(annotations(), start=1))
    yield "}\n"


class _Photos:
    """Those that are being labelled."""

    def __init__(self, split: Split, identities: Sequence[Identity], classes: Sequence[str]) -> None:
        self.split, self.classes, self.names = split, classes, split.rows["name"].to_pylist()
        self._names = PhotoNames(self.names, enumerate(identity.file_name for identity in identities))
        self.hashes = [value.hex() for value in split.rows["image_hash"].to_pylist()]
        self._by_name, self._by_hash = (
            {key: row for row, key in enumerate(keys)} for keys in (self.names, self.hashes)
        )

    def row_of(self, photo: AnnotatedPhoto) -> int | None:
        """A file that was renamed or moved is known by its hash."""
        if photo.hash is None:
            return self._names.find(photo.name)
        row = self._by_name.get(photo.name)
        return row if row is not None and self.hashes[row] == photo.hash else self._by_hash.get(photo.hash, row)

    def correction(self, photo: AnnotatedPhoto, row: int | None) -> Correction:
        if row is None:
            raise _Mismatch("the photo is missing")
        size = self.split.truth(row).size
        if photo.hash not in (None, self.hashes[row]) or not same_shape(photo.size or size, size):
            raise _Mismatch("the photo has changed")
        names = {*photo.to_find, *(one.name for one in photo.objects)}
        if unknown := names - (labels := class_places(names, self.classes)).keys():
            raise _Mismatch(f"no photo is tagged {min(unknown)!r}")
        placed, objects = photo.at_size(size), []
        for one in placed.objects:
            x0, y0, x1, y1 = np.clip(one.box, 0, size * 2).round(2).tolist()
            if x1 <= x0 or y1 <= y0:
                raise _Mismatch("one of its boxes is empty, or outside it")
            rle = placed.rle(one) if one.outline else None
            if rle and isinstance(rle["counts"], bytes):
                rle["counts"] = rle["counts"].decode()
            objects.append(Drawn(labels[one.name], (x0, y0, x1, y1), rle))
        return Correction(objects, sorted({labels[name] for name in photo.to_find} - {one.label for one in objects}))


class Corrections:
    """Making one reads the files, so that a wrong one is refused before any work."""

    def __init__(self, folder: Location, given: Location | None) -> None:
        self.folder = folder
        self._kept()
        self.edits = edited(folder, COCO)
        """The content of coco.json, if the user has changed it."""
        self._new = [(folder / COCO, of_json(self.edits, folder / COCO).photos)] if self.edits is not None else []
        if given is not None and not given.exists() and not any(given.walk()):
            raise UserError(f"There is no file {given}. Check the path.")
        if given is not None and given not in (folder / KEPT, folder / COCO):
            self._new.append((given, read_annotations(given).photos))

    def _kept(self) -> list[AnnotatedPhoto]:
        if not (file := self.folder / KEPT).exists():
            return []
        if CORRECTIONS_MARK.encode() not in (data := file.read())[:200]:
            raise UserError(f"{file} is damaged, or is not wslab's. Restore it, or move it.")
        return of_json(data, file).photos

    def _written(self) -> set[str]:
        return set(file.text().split()) if (file := self.folder / WRITTEN).exists() else set()

    def remember(self, photos: Iterable[LabelledPhoto], classes: Sequence[str]) -> None:
        """What is about to be written, so that it is not taken for the user's work when it comes back."""
        digests = self._written()
        for photo in photos:
            objects = [(classes[one.label], one.box, one.rle) for one in photo.objects]
            digests |= {_digest(photo.name, objects, masks) for masks in (False, True)}
        (self.folder / WRITTEN).write("\n".join(sorted(digests)).encode())

    def _changes(self, file: Location, entries: list[AnnotatedPhoto], photos: _Photos, notes: list[str]) -> list[int]:
        """Tools export every photo of a task, whether or not anyone looked at it. These entries are corrections."""
        rows, written = list(map(photos.row_of, entries)), self._written()
        same, empty, faults = set[int](), set[int](), list[str]()
        for at, (entry, row) in enumerate(zip(entries, rows, strict=True)):
            try:
                objects = photos.correction(entry, row).objects
            except _Mismatch as mismatch:
                faults.append(f"{entry.name}: {mismatch}")
                continue
            if entry.hash is None and row is not None:
                named = [(photos.classes[label], box, rle) for label, box, rle in objects]
                same |= {at} if _digest(photos.names[row], named, any(o.rle for o in objects)) in written else set()
                empty |= {at} if not objects else set()
        if len(faults) == len(entries):
            cause = f"as for {faults[0]}" if faults else "as it names no photo"
            raise UserError(f"No correction in {file} applies to these photos, {cause}. Check the file.")
        if len(found := [row for row in rows if row is not None]) > len(set(found)):
            twice = next(photos.names[row] for row in found if found.count(row) > 1)
            raise UserError(f"{file} has several entries for {twice}. Keep one, or give each its folders too.")
        is_ours = file == self.folder / COCO
        same = same if is_ours or 2 * len(found) > len(photos.names) else set()
        if same - empty:
            notes.append(
                f"Photos in {file.name} that are as wslab labelled them, and so not corrections: {len(same):,}"
            )
        emptied = [at for at in empty - same if photos.split.truth(rows[at] or 0).tags]
        if is_ours or same - empty or len(emptied) <= max(FEW_EMPTY[0], FEW_EMPTY[1] * len(entries)):
            empty -= set(emptied)
        else:
            notes.append(f"Tagged photos with no object in {file.name}, taken as not yet corrected: {len(emptied):,}")
        return [at for at in range(len(entries)) if at not in same and at not in empty]

    def settle(
        self, split: Split, identities: Sequence[Identity], classes: Sequence[str]
    ) -> tuple[dict[int, Correction], list[str]]:
        """Keep the new ones with the old. Returns those that apply, by row, and notes."""
        if not (entries := self._kept()) and not self._new:  # Another command may have added some meanwhile.
            return {}, []
        photos, notes = _Photos(split, identities, classes), list[str]()
        for file, some in self._new:
            entries += [some[at] for at in self._changes(file, some, photos, notes)]
        latest, applied, faults = dict[object, AnnotatedPhoto](), dict[int, Correction](), dict[object, str]()
        for entry in entries:
            try:
                correction = photos.correction(entry, row := photos.row_of(entry))
            except (_Mismatch, UserError) as cause:
                latest[key := (entry.name, entry.hash)], faults[key] = entry, f"{entry.name} ({cause})"
            else:
                assert row is not None
                applied[row], latest[row] = correction, entry._replace(name=photos.names[row], hash=photos.hashes[row])
        if latest:
            with (self.folder / KEPT).writing() as kept:
                kept.writelines(map(str.encode, dumps(sorted(latest.values(), key=lambda entry: entry.name))))
        if self.edits is not None:
            (backup := self.folder / f"{BACKUPS}/{hashlib.sha256(self.edits).hexdigest()[:12]}.json").write(self.edits)
            notes.append(f"Your edits to {COCO} are taken as corrections. Your file is kept as {backup}.")
        if faults:
            notes.append(
                f"Corrections that are kept, but do not apply ({len(faults):,}): {listed(faults.values(), 20)}"
            )
        objects = sum(len(correction.objects) for correction in applied.values())
        return dict(sorted(applied.items())), [f"Corrected photos: {len(applied):,}, with {objects:,} objects.", *notes]

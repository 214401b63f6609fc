"""A round of corrections: the user's objects as they are, and the other photos' as the model has learnt from them."""

import json
from collections.abc import Mapping, Sequence
from itertools import batched

import numpy as np
from pycocotools import mask as coco_masks

from data_prep.dataset.reader import Split
from data_prep.events import with_progress
from data_prep.exports.instances import Instance, outline
from data_prep.exports.labels import LabelledPhoto, LabelStore
from data_prep.serialization import digest_of
from data_prep.sources.annotations.corrections import Correction
from data_prep.storage import Location
from data_prep.storage.checked import read_checked, write_checked
from wsl_models import run
from wsl_models.context import RunContext
from wsl_models.inference.labelling import PHOTOS_A_PART, StoredLabels
from wsl_models.inference.pipeline import Lessons, Pipeline, Relabel
from wsl_models.runtime.distributed import core_map

VERSION = 1
"""Raise this when the same corrections come to give other labels."""


class Round:
    """Its labels, beside the run. Only the last round's are kept."""

    def __init__(self, files: run.RunFiles, corrections: Mapping[int, Correction]) -> None:
        self.files, self.corrections, folder = files, corrections, files.folder / f"corrected-{VERSION}"
        self.photos, self.drawn, self._mark = LabelStore(folder / "photos"), folder / "drawn", folder / "finished"
        self._key = digest_of([list(corrections.items()), files.model.metadata()["sha256"]]).encode()

    def is_whole(self, photos: int) -> bool:
        return read_checked(self._mark) == self._key and len(self.photos.rows()) == photos

    def begin(self) -> None:
        self._mark.delete()
        self.photos.folder.delete()

    def finish(self) -> None:
        write_checked(self._mark, self._key)


def _outlined(
    pipeline: Pipeline, split: Split, row: int, boxes: Sequence[list[float]], file: Location
) -> list[Instance]:
    """A mask for each box. Those of earlier rounds are in the file."""
    stored = json.loads(read_checked(file) or b"[]") if boxes else []
    known, size = {tuple(box): Instance(*found) for box, found in stored}, split.truth(row).size
    if new := [box for box in boxes if tuple(box) not in known]:
        masks = pipeline.masks_in(pipeline.photo_for_objects(split, row), size, new)
        known |= {tuple(box): outline(mask, size, 0, 1) for box, mask in zip(new, masks, strict=True)}
        write_checked(file, json.dumps(list(known.items())).encode())
    return [known[tuple(box)] for box in boxes]


def _as_corrected(pipeline: Pipeline, context: RunContext, photo: LabelledPhoto, this: Round) -> LabelledPhoto:
    correction, split = this.corrections[photo.row], context.split("train")
    bare = [list(one.box) for one in correction.objects if one.rle is None or not coco_masks.area(one.rle)]
    made, objects = iter(_outlined(pipeline, split, photo.row, bare, this.drawn / str(photo.row))), []
    for label, box, rle in correction.objects:
        has_mask = rle is not None and coco_masks.area(rle)
        shape = outline(coco_masks.decode(rle).view(bool), photo.size, 0, 1) if has_mask else next(made)
        edges = [round(edge) if edge == round(edge) else edge for edge in box]
        objects.append(shape._replace(label=label, box=edges, by_user=True))
    if correction.to_find:
        one = pipeline.row_prediction(context, split, photo.row, correction.tags)
        found = pipeline.objects(pipeline.photo_for_objects(split, photo.row), photo.size, one, correction.tags)
        objects += [one for one in found if one.label in correction.to_find]
    return photo._replace(objects=objects, tags=correction.tags, by_user=True)


def label_again(this: Round, context: RunContext) -> None:
    """The run's own labels must be whole."""
    group, split, first = context.group, context.split("train"), StoredLabels(this.files)
    pipeline, rows = run.load_pipeline(this.files.model, group), range(len(split))[group.share(len(split))]
    if group.rank == 0:
        this.begin()
    group.barrier()
    lessons = Lessons(this.corrections, first.photos, first.shortlists, this.files.taught)
    tasks = pipeline.learn(context, split, np.array(rows), lessons)

    def label(item: tuple[LabelledPhoto, Relabel]) -> LabelledPhoto:
        photo, relabel = item
        return _as_corrected(pipeline, context, photo, this) if photo.row in this.corrections else relabel(photo)

    each = core_map(label, zip((photo for photo in first.photos if photo.row in rows), tasks, strict=True))
    for part in batched(with_progress(each, context.report, "Labelling again", len(split), len(rows)), PHOTOS_A_PART):
        this.photos.add(part)
    group.barrier()
    if group.rank == 0:
        this.finish()

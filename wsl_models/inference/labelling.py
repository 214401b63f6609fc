"""Training on a dataset's photos, and then finding the objects in each with its tags known."""

import json
from collections.abc import Iterator
from itertools import batched, groupby, islice
from typing import NamedTuple

import numpy as np
import torch

from data_prep.dataset.reader import Split
from data_prep.errors import UserError
from data_prep.events import with_progress
from data_prep.exports.labels import LabelledPhoto, LabelStore, TagIssue
from data_prep.images import decode
from data_prep.storage import Location
from data_prep.storage.checked import read_checked, write_checked
from wsl_models import run
from wsl_models.context import RunContext
from wsl_models.inference.prediction import Prediction
from wsl_models.inference.tag_audit import audit_tags
from wsl_models.runtime.distributed import core_map
from wsl_models.scoring import pictures
from wsl_models.spec import ModelSpec

VERSION = 3
"""Raise this when the same model comes to give other labels."""
PHOTOS_A_PART = 100
"""An interruption loses at most this many of a worker's photos."""


class Summary(NamedTuple):
    evidence: list[str]
    """For each class, what the model goes by, if it chose."""
    tag_issues: dict[int, TagIssue]


class StoredLabels:
    """Kept beside the run, so that asking for another format is quick."""

    def __init__(self, files: run.RunFiles) -> None:
        self.folder = files.folder / f"labels-{VERSION}"
        self.photos, self.scratch = LabelStore(self.folder), self.folder / "scratch"
        self.shortlists = files.folder / "shortlists-1"
        self._summary = self.folder / "summary"

    def is_whole(self, photos: int) -> bool:
        return read_checked(self._summary) is not None and len(self.photos.rows()) == photos

    def finish(self, summary: Summary) -> None:
        self.scratch.delete()
        write_checked(self._summary, json.dumps(summary).encode())

    def summary(self) -> Summary:
        if (data := read_checked(self._summary)) is None:
            raise UserError(f"{self._summary} is damaged. Repeat the command, which makes it again.")
        evidence, issues = json.loads(data)
        return Summary(evidence, {int(row): TagIssue(*issue) for row, issue in issues.items()})


def _draw(stored: StoredLabels, split: Split, names: list[str], folder: Location) -> None:
    for photo in islice((photo for photo in stored.photos if photo.objects), pictures.PICTURES):
        picture = pictures.of_objects(decode(split.image(photo.row), pictures.WIDTH), photo, names)
        (folder / f"labelled-{photo.row}.png").write(picture)


def train_and_label(spec: ModelSpec, files: run.RunFiles, context: RunContext) -> None:
    run.train(spec, files, context)
    group, split, stored = context.group, context.split("train"), StoredLabels(files)
    pipeline, rows = run.load_pipeline(files.model, group), np.arange(len(split))[group.share(len(split))]

    def save() -> None:
        if group.rank == 0:
            files.model.save(pipeline.model.state_dict(), files.model.metadata())

    objects = pipeline.labeller(context, split, stored.scratch, stored.shortlists, save)
    done = group.from_first(stored.photos.rows)
    embeddings = torch.empty(len(rows), spec.backbone.width, dtype=torch.float16)

    def predictions(each: Iterator[Prediction]) -> Iterator[Prediction]:
        for at, one in enumerate(each):
            embeddings[at] = one.embedding_BD
            yield one

    def label(item: tuple[int, Prediction]) -> LabelledPhoto:
        size, tags, *_ = split.truth(row := item[0])
        return LabelledPhoto(row, split.name_at(row), size, objects(*item), tags)

    each = predictions(pipeline.split_predictions(context, split, rows))
    todo = (item for item in zip(rows.tolist(), each, strict=True) if item[0] not in done)
    counts = len(split) - len(done), len(set(rows.tolist()) - done)
    labelled = enumerate(with_progress(core_map(label, todo), context.report, "Labelling", *counts))
    for _, unbroken in groupby(labelled, lambda item: item[1].row - item[0]):  # So that parts keep the rows' order.
        for part in batched((photo for _, photo in unbroken), PHOTOS_A_PART):
            stored.photos.add(part)
    found = group.gather(audit_tags(embeddings.to(group.device), split, rows, len(spec.classes)))
    if group.rank == 0:
        _draw(stored, split, spec.class_names, files.pictures)
        stored.finish(Summary(pipeline.evidence(), {row: issue for some in found for row, issue in some.items()}))

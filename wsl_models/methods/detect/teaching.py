"""Fitting what corrections teach, on the corrected photos and a sample of the others."""

import math
from collections.abc import Iterable

import numpy as np
from torch import Tensor

from data_prep.events import Progress, Reporter
from data_prep.storage.row_files import Rows
from wsl_models.inference.pipeline import Lessons
from wsl_models.instances.box_head import CROPS, Lesson
from wsl_models.instances.taught import Taught

MAX_CORRECTED, MAX_OTHERS = 512, 256
"""Photos that are held in memory."""
STEPS, AT_PHOTOS = 300, 20
"""More corrected photos get more steps, by the square root of their number."""


def rows_to_learn_from(lessons: Lessons, seed: int) -> tuple[list[int], Rows]:
    """The classes that can be taught, and the photos: those with such a class, or with none."""
    labels = sorted({one.label for correction in lessons.corrections.values() for one in correction.objects})
    others = [
        p.row for p in lessons.labelled if p.row not in lessons.corrections and (not p.tags or {*p.tags} & {*labels})
    ]
    random = np.random.default_rng(seed)
    some = (random.permutation(list(lessons.corrections))[:MAX_CORRECTED], random.permutation(others)[:MAX_OTHERS])
    return labels, np.sort(np.concatenate(some).astype(np.int64))


def teach(taught: Taught, lessons: Lessons, rows: Rows, units: Iterable[Tensor], seed: int, report: Reporter) -> None:
    """`units` are those of the rows."""
    wanted, corrections = set(rows.tolist()), lessons.corrections
    photos = [photo for photo in lessons.labelled if photo.row in wanted]
    corrected = [(photo, corrections[photo.row]) for photo in photos if photo.row in corrections]
    taught.judge(corrected)
    kinds: tuple[list[Lesson], list[Lesson]] = [], []
    for photo, units_HWD in zip(photos, units, strict=True):
        kinds[photo.row in corrections].append(taught.lesson(photo, corrections.get(photo.row), units_HWD.half()))
    steps = round(STEPS * math.sqrt(max(len(corrected) / AT_PHOTOS, 1)))
    taught.head.fit(
        kinds, steps, seed, lambda step: report(Progress("Learning from corrections", CROPS * step, CROPS * steps))
    )

"""Scoring anyone's objects against a truth, both read from files."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from data_prep.errors import UserError
from data_prep.geometry import RELATIVE, same_shape
from data_prep.sources.annotations.matching import PhotoNames, class_places
from data_prep.sources.annotations.types import AnnotatedPhoto, Annotations
from data_prep.sources.words import listed
from wsl_models.metrics.objects import Scored, match, report_objects

ANY_SIZE = (1024, 1024)
"""Where neither side states a photo's size. Scaling a side changes no IoU."""


def _scored(photo: AnnotatedPhoto, labels: Mapping[str, int], masks: bool) -> list[Scored]:
    return [
        Scored(labels[one.name], one.box, one.score, one.crowd, photo.rle(one) if masks else None)
        for one in photo.objects
        if one.name in labels
    ]


def _in_one_frame(true: AnnotatedPhoto, found: AnnotatedPhoto) -> tuple[AnnotatedPhoto, AnnotatedPhoto]:
    if true.size and found.size and not same_shape(true.size, found.size):
        sizes = " and ".join(f"{width}x{height}" for width, height in (true.size, found.size))
        raise UserError(f"The truth and the labels have {true.name} as {sizes}. Give those of the same photos.")
    if not (size := true.size or found.size) and {true.frame, found.frame} == {None, RELATIVE}:
        raise UserError(f"The size of {true.name} is not stated, so YOLO's boxes cannot be placed. Export it as COCO.")
    return true.at_size(size or ANY_SIZE), found.at_size(size or ANY_SIZE)


def _paired(truth: Annotations, labels: Annotations) -> dict[int, AnnotatedPhoto]:
    """Each true photo's labels, by its place. Either side may have the names of one of our exports."""
    names = PhotoNames([photo.name for photo in labels.photos])
    places = {at: found for at, photo in enumerate(truth.photos) if (found := names.find(photo.name)) is not None}
    if unpaired := [at for at in range(len(truth.photos)) if at not in places]:
        names, taken = PhotoNames([truth.photos[at].name for at in unpaired]), set(places.values())
        for other, photo in enumerate(labels.photos):
            if other not in taken and (found := names.find(photo.name)) is not None:
                places[unpaired[found]] = other
    claims, pairs = defaultdict[int, list[int]](list), {}
    for at, other in places.items():
        claims[other].append(at)
    for other, some in claims.items():
        photo = labels.photos[other]
        best = PhotoNames([truth.photos[at].name for at in some]).find(photo.name) if len(some) > 1 else 0
        if best is not None:
            pairs[some[best]] = photo
    return pairs


def score_objects(truth: Annotations, labels: Annotations, skip_corrected: bool) -> dict[str, Any]:
    if not any(photo.objects for photo in truth.photos):
        raise UserError("The truth has no box or mask. Check that it is the right file.")
    if not (pairs := _paired(truth, labels)):
        examples = " and ".join(listed([photo.name for photo in side.photos], 2) or "none" for side in (truth, labels))
        raise UserError(f"The truth and the labels have no photo in common: they have {examples}. Check both.")
    true_labels, found_labels = (class_places(side.classes, truth.classes) for side in (truth, labels))
    true_labels = {name: truth.classes.index(name) for name in truth.classes} | true_labels
    if not found_labels and labels.classes:
        examples = " and ".join(listed(side.classes) for side in (truth, labels))
        raise UserError(f"The truth and the labels have no class in common: they have {examples}. Rename them.")
    corrected = {at for at, photo in pairs.items() if photo.by_user}
    masks = all(one.outline for photo in (*truth.photos, *pairs.values()) for one in photo.objects)
    kept, matched = [at for at in range(len(truth.photos)) if not (skip_corrected and at in corrected)], []
    if not kept:
        raise UserError("Every photo of the truth was corrected. Give a truth with others, or drop --skip-corrected.")
    for place, at in enumerate(kept):
        true, found = _in_one_frame(truth.photos[at], pairs.get(at) or truth.photos[at]._replace(objects=[]))
        matched += match(place, _scored(true, true_labels, masks), _scored(found, found_labels, masks), masks)
    notes = []
    if missing := [photo.name for at, photo in enumerate(truth.photos) if at not in pairs]:
        notes += [f"Photos that the labels lack, whose objects count as missed ({len(missing):,}): {listed(missing)}"]
    if unknown := sorted({one.name for photo in pairs.values() for one in photo.objects} - found_labels.keys()):
        notes += [f"Classes that the truth lacks, which are left out ({len(unknown):,}): {listed(unknown)}"]
    if corrected and not skip_corrected:
        notes += [f"Photos that you corrected: {len(corrected):,}. To score the model alone, add --skip-corrected."]
    return report_objects(matched, len(kept), truth.classes) | {"notes": notes}

"""Scoring any method that segments: from its maps to full-size masks, counts, files and pictures. K is 1 + classes."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data_prep.dataset.reader import Split, Truth
from data_prep.errors import UserError
from data_prep.events import with_progress
from data_prep.geometry import fit
from data_prep.images import decode
from data_prep.masks import IGNORE, Mask, palette_png
from data_prep.parallel import IO_THREADS, Mapper, thread_map
from wsl_models.context import RunContext
from wsl_models.inference.pipeline import WORKING_SIDE, Photo
from wsl_models.inference.tasks import FAINT, SegmentationPipeline
from wsl_models.metrics.mask_files import mask_names
from wsl_models.metrics.segmentation import MaskCounts, ProbabilitySums, report_masks
from wsl_models.runtime.distributed import core_map
from wsl_models.scoring import pictures
from wsl_models.scoring.base import Outputs, Scorer

FEW_CLASSES = 100
"""Up to this many, each core can hold an image's probabilities."""


class _Labelled(NamedTuple):
    """All that leaves the device. An image's probabilities, 100 MB on COCO, stay there."""

    row: int
    truth: Truth
    predicted: Mask
    pseudo: Mask
    sums: ProbabilitySums | None
    cam: NDArray[np.float32] | None
    """Only of the images that are drawn."""


def probability_sums(probabilities_KHW: Tensor, true: Mask) -> ProbabilitySums:
    true_HW = torch.from_numpy(true.astype(np.int32)).to(probabilities_KHW.device)
    scored_HW = true_HW != IGNORE
    right_HW = probabilities_KHW.gather(0, (true_HW * scored_HW).long()[None])[0]
    squares_HW = torch.zeros_like(right_HW)
    for class_HW in probabilities_KHW:  # Squaring them all at once would take as much memory again.
        squares_HW.addcmul_(class_HW, class_HW)
    each_4HW = torch.stack([scored_HW, right_HW, squares_HW, probabilities_KHW.sum(dim=0)])
    return ProbabilitySums(*(each_4HW * scored_HW).sum(dim=(1, 2), dtype=torch.float64).tolist())


def _labels(scores_KHW: Tensor) -> Mask:
    return scores_KHW.max(dim=0).indices.int().cpu().numpy().astype(np.uint16)


def _enlarged(labels: Mask, size: tuple[int, int]) -> Mask:
    return np.asarray(cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint16)


def score_masks(pipeline: SegmentationPipeline, context: RunContext, split: Split, outputs: Outputs) -> dict[str, Any]:
    """`miou` is of what the model predicts from the image alone, and `cam_miou` of what it predicts given the tags."""
    group, names = context.group, pipeline.spec.class_names
    if context.dataset.class_names != names:
        raise UserError(f"The classes of {split.location} are not the model's. Score it on data with the same classes.")
    everything = outputs.masks or outputs.pseudo_labels or outputs.maps
    wanted = list(range(len(split))) if everything else split.rows_with_masks()
    if not wanted and outputs.pictures:
        wanted = list(range(min(pictures.PICTURES, len(split))))
    if not wanted:
        raise UserError(f"The split {split.name} has no masks to score. To write masks for it, add --masks DIR.")
    rows = np.array(wanted[group.share(len(wanted))], np.int64)
    files, title = mask_names(split) if everything else [], f"Scoring {split.name}"
    drawn = wanted[: pictures.PICTURES] if outputs.pictures else []

    def read(row: int) -> tuple[int, Truth, Photo | None]:
        return row, split.truth(row), pipeline.photo_to_refine_with(split, row)

    def label(known: tuple[int, Truth, Photo | None], maps: tuple[Tensor, Tensor]) -> _Labelled:
        row, truth, photo = known
        size = truth.size if truth.mask is None else (truth.mask.shape[1], truth.mask.shape[0])
        working, tagged = fit(size, WORKING_SIDE), np.array([0, *(tag + 1 for tag in truth.tags)], np.uint16)
        probabilities_KHW, cams_THW = pipeline.fit_to_photo(None, working, maps[0], maps[1][tagged.tolist()])
        if photo is not None:
            seen_K = maps[0].amax(dim=(1, 2)) > FAINT
            stacks = maps[0][seen_K], maps[1][tagged.tolist()]
            probabilities_KHW[seen_K], cams_THW = pipeline.fit_to_photo(photo, working, *stacks)
            probabilities_KHW /= probabilities_KHW.sum(dim=0).clamp(min=1e-12)
        predicted, pseudo = _enlarged(_labels(probabilities_KHW), size), _enlarged(tagged[_labels(cams_THW)], size)
        sums = None if truth.mask is None else probability_sums(probabilities_KHW, _enlarged(truth.mask, working))
        cam = cams_THW[1:].cpu().numpy().max(axis=0, initial=0) if row in drawn else None
        return _Labelled(row, truth, predicted, pseudo, sums, cam)

    def count_and_write(one: _Labelled) -> MaskCounts:
        (row, truth, predicted, pseudo, sums, cam), counts = one, MaskCounts.empty(len(names))
        if truth.mask is not None and sums is not None:
            counts.count(row, truth.mask, predicted, pseudo)
            counts.compare(sums)
        for folder, mask in ((outputs.masks, predicted), (outputs.maps, predicted), (outputs.pseudo_labels, pseudo)):
            if folder:
                (folder / files[row]).write(palette_png(mask, len(names)))
        if outputs.pictures and cam is not None:
            masks = {"pseudo-label": pseudo, "prediction": predicted, "truth": truth.mask}
            photo = decode(split.image(row), pictures.WIDTH)
            picture = pictures.of_masks(photo, [names[tag] for tag in truth.tags], cam, masks)
            (outputs.pictures / f"{split.name}-{row}.png").write(picture)
        return counts

    batches = pipeline.split_views(context, split, rows, store=len(wanted) == len(split))
    tagged = pipeline.with_tags(batches, split, rows)
    both = ((pipeline.predict(views).maps_BKHW, pipeline.predict(views, tags).maps_BKHW) for views, tags in tagged)
    results, nothing = (pair for maps in both for pair in zip(*maps, strict=True)), MaskCounts.empty(len(names))
    mapper: Mapper = core_map if group.has_a_core_each(len(rows)) and len(names) <= FEW_CLASSES else map
    known = zip(thread_map(read, rows.tolist(), group.loaders), results, strict=True)
    labelled = mapper(lambda item: label(*item), known)
    each = thread_map(count_and_write, labelled, IO_THREADS if everything else group.loaders)
    mine = sum(with_progress(each, context.report, title, len(wanted), len(rows)), nothing)
    return report_masks(sum(group.gather(mine), nothing), split.name, names)


MASK_SCORER = Scorer(score_masks, lambda split: ["miou", "cam_miou"] if split.with_masks else [])

"""Scores of separate objects, by COCO's protocol. F found objects, T true ones, I the IoU bars."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_masks

from wsl_models.metrics.counts import FOLDS
from wsl_models.metrics.scores import Figure, from_left_out, tabulate, wilson

BARS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MAX_FOUND = 100
"""Of a class in a photo, that count."""
HIT, MISS, IGNORED = 1, 0, -1
Outcomes = NDArray[np.int8]


class Scored(NamedTuple):
    """An object, true or found."""

    label: int
    box: Sequence[float]
    """x0, y0, x1, y1."""
    score: float = 1
    crowd: bool = False
    rle: Any = None


class Matched(NamedTuple):
    """One class in one photo."""

    photo: int
    label: int
    true: int
    """Without crowds."""
    found: int
    scores_F: NDArray[np.float64]
    outcomes: dict[str, Outcomes]
    """F, I, for `box` and perhaps for `mask`."""
    located: bool | None
    """Whether the best box is on a true one, if there is any."""
    counted: bool | None
    pixels: tuple[int, int]
    """Of the class's masks: those that are both true and found, and either."""


def _outcomes(iou_FT: NDArray[np.float64], crowd_T: NDArray[np.bool_]) -> Outcomes:
    """Each takes the free true object that it fits best, or else lies in a crowd, or is a miss."""
    in_crowd_F = iou_FT[:, crowd_T].max(axis=1, initial=0)
    outcomes_FI = np.where(in_crowd_F[:, None] >= BARS, IGNORED, MISS).astype(np.int8)
    iou_FT = iou_FT[:, ~crowd_T][:, ::-1]  # Of two that fit alike, COCO takes the later.
    free_IT = np.ones((len(BARS), iou_FT.shape[1]), bool)
    for at in np.flatnonzero(iou_FT.max(axis=1, initial=0) >= BARS[0]):
        open_IT = iou_FT[at] * free_IT
        hit_I = open_IT.max(axis=1) >= BARS
        outcomes_FI[at, hit_I], free_IT[hit_I, open_IT.argmax(axis=1)[hit_I]] = HIT, False
    return outcomes_FI


def _ious(found: list[Any], true: list[Any], crowd_T: Sequence[int]) -> NDArray[np.float64]:
    return np.asarray(
        coco_masks.iou(found, true, list(crowd_T)) if found and true else np.zeros((len(found), len(true)))
    )


def _sized(objects: Sequence[Scored]) -> list[list[float]]:
    return [[x0, y0, x1 - x0, y1 - y0] for x0, y0, x1, y1 in (one.box for one in objects)]


def _pixels(true: list[Any], found: list[Any]) -> tuple[int, int]:
    sides = [coco_masks.merge(side) for side in (true, found) if side]
    both = coco_masks.area(coco_masks.merge(sides, intersect=True)) if len(sides) == 2 else 0
    return int(both), int(coco_masks.area(coco_masks.merge(sides)))


def match(photo: int, true: Sequence[Scored], found: Sequence[Scored], masks: bool = False) -> list[Matched]:
    """`photo` is its place among all, which ranks objects of one score."""
    by_label = defaultdict[int, tuple[list[Scored], list[Scored]]](lambda: ([], []))
    for side, objects in enumerate((true, sorted(found, key=lambda one: -one.score))):
        for one in objects:
            by_label[one.label][side].append(one)
    matched = []
    for label, (wanted, given) in by_label.items():
        best, crowd_T = given[:MAX_FOUND], np.array([one.crowd for one in wanted], bool)
        outcomes, pixels = {"box": _outcomes(_ious(_sized(best), _sized(wanted), crowd_T.tolist()), crowd_T)}, (0, 0)
        if masks:
            true_masks, found_masks = ([one.rle for one in side] for side in (wanted, given))
            outcomes["mask"] = _outcomes(_ious(found_masks[:MAX_FOUND], true_masks, crowd_T.tolist()), crowd_T)
            pixels = _pixels(true_masks, found_masks)
        top_T = _ious(_sized(best[:1]), _sized(wanted), [0] * len(wanted))
        located = bool(top_T.max(initial=0) >= BARS[0]) if wanted else None
        counted = len(given) == len(wanted) if wanted and not crowd_T.any() else None
        scores_F = np.array([one.score for one in best], float)
        true_count = int((~crowd_T).sum())
        matched.append(Matched(photo, label, true_count, len(given), scores_F, outcomes, located, counted, pixels))
    return matched


def _average_precision(outcomes_F: Outcomes, true: int) -> float:
    hits = np.cumsum(outcomes_F[outcomes_F != IGNORED])
    best_after = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.append(best_after, 0)[np.searchsorted(hits / true, RECALLS)].mean())


def _class_measures(matched: Sequence[Matched]) -> dict[str, NDArray[np.float64]]:
    """Each one's value, and then those with each fold of the photos left out. NaN where no object is true."""
    folds = np.array([one.photo % FOLDS for one in matched])
    order = np.argsort(-np.concatenate([one.scores_F for one in matched]), kind="stable")
    folds_F = np.repeat(folds, [len(one.scores_F) for one in matched])[order]
    true, pixels = np.array([one.true for one in matched]), np.array([one.pixels for one in matched])
    measures = dict[str, NDArray[np.float64]]()
    for kind in matched[0].outcomes:
        outcomes_FI = np.concatenate([one.outcomes[kind] for one in matched])[order]
        each_I = np.full((1 + FOLDS, len(BARS)), np.nan)
        for at, fold in enumerate(range(-1, FOLDS)):
            if at and fold not in folds:
                each_I[at] = each_I[0]
            elif count := true[folds != fold].sum():
                each_I[at] = [_average_precision(column, count) for column in outcomes_FI[folds_F != fold].T]
        measures |= {f"{kind}_ap50": each_I[:, 0], f"{kind}_ap": each_I.mean(axis=1)}
    if "mask" in matched[0].outcomes:
        both, either = np.array([pixels[folds != fold].sum(axis=0) for fold in range(-1, FOLDS)]).T
        measures["miou"] = np.where(either > 0, both / either.clip(1), np.nan)
    return measures


def _rates(matched: Sequence[Matched]) -> dict[str, Figure]:
    """A photo's objects are not independent, so precision and recall are at least as unsure as the jackknife says."""
    figures = {}
    for name, each in (("corloc", [m.located for m in matched]), ("exact_count", [m.counted for m in matched])):
        if judged := [one for one in each if one is not None]:
            figures[name] = wilson(sum(judged), len(judged))
    by_fold = np.zeros((FOLDS, 3), int)
    for one in matched:
        outcomes_F = one.outcomes["box"][:, 0]
        by_fold[one.photo % FOLDS] += (outcomes_F == HIT).sum(), (outcomes_F != IGNORED).sum(), one.true
    total = by_fold.sum(axis=0)
    for name, column in (("precision", 1), ("recall", 2)):
        if total[column]:
            rest = total - by_fold[by_fold[:, column] > 0]
            figures[name] = figure = wilson(total[0], total[column])
            if len(rest) > 1:
                wide = from_left_out(figure.value, (rest[:, 0] / rest[:, column]).tolist())
                figures[name] = figure._replace(low=min(figure.low, wide.low), high=max(figure.high, wide.high))
    return figures


def _figures(matched: Sequence[Matched], measures: Sequence[dict[str, NDArray[np.float64]]]) -> dict[str, Any]:
    figures, folds = {}, sorted({one.photo % FOLDS for one in matched})
    for name in measures[0] if measures else ():
        mean = np.ma.masked_invalid([one[name] for one in measures]).mean(axis=0)
        if mean[0] is not np.ma.masked:
            figures[name] = from_left_out(float(mean[0]), mean[1:][folds].compressed().tolist())
    result = tabulate(figures | _rates(matched))
    del result["whole_image"]
    return result | {"objects": sum(one.found for one in matched), "true_objects": sum(one.true for one in matched)}


def report_objects(matched: Sequence[Matched], photos: int, class_names: Sequence[str]) -> dict[str, Any]:
    by_label = defaultdict[int, list[Matched]](list)
    for one in sorted(matched, key=lambda one: (one.label, one.photo)):
        by_label[one.label].append(one)
    measures = {label: _class_measures(some) for label, some in by_label.items()}
    per_class = [{"class": class_names[label]} | _figures(by_label[label], [own]) for label, own in measures.items()]
    return {"photos": photos, **_figures(matched, list(measures.values())), "per_class": per_class}

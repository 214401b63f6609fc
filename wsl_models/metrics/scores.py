"""From counts to the reported figures, in percent, each with a 95% interval."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsl_models.metrics import pixels
from wsl_models.metrics.boxes import CONTOURS, IOU_PERCENTS
from wsl_models.metrics.counts import Counts
from wsl_models.metrics.protocol import THRESHOLDS, threshold_index

Z = 1.96
HALF = IOU_PERCENTS.index(50)
LARGEST, ALL = CONTOURS.index("largest"), CONTOURS.index("all")


class Figure(NamedTuple):
    value: float
    low: float
    high: float
    whole_image: float | None = None
    """What the whole image as the box would score."""


def wilson(hits: int, count: int, whole_image_hits: int | None = None) -> Figure:
    rate, spread = hits / count, Z * Z / count
    middle, half = rate + spread / 2, Z * math.sqrt((rate * (1 - rate) + spread / 4) / count)
    whole_image = None if whole_image_hits is None else whole_image_hits / count
    return Figure(rate, (middle - half) / (1 + spread), (middle + half) / (1 + spread), whole_image)


def jackknife(folds: NDArray[np.int64], measure: Callable[[NDArray[np.int64]], float]) -> Figure:
    """A measure of summed counts, with an interval from leaving out each group of images in turn."""
    total = folds.sum(axis=0)
    return from_left_out(measure(total), [measure(total - fold) for fold in folds if fold.any()])


def from_left_out(value: float, others: Sequence[float]) -> Figure:
    half = Z * math.sqrt((len(others) - 1) * np.var(others)) if len(others) > 1 else 1
    return Figure(value, max(value - half, 0), min(value + half, 1))


def tabulate(figures: dict[str, Figure], unit: float = 100) -> dict[str, Any]:
    def shown(value: float) -> float:
        return round(unit * float(value), 4 if unit == 100 else 6)

    return {
        **{name: shown(figure.value) for name, figure in figures.items()},
        "intervals": {name: [shown(figure.low), shown(figure.high)] for name, figure in figures.items()},
        "whole_image": {name: shown(f.whole_image) for name, f in figures.items() if f.whole_image is not None},
    }


def _figures(counts: Counts, contours: str, own: int | None) -> Iterator[tuple[str, Figure]]:
    if counts.boxed:
        hits, whole = counts.box_hits, counts.whole_image_hits
        for given, name in enumerate(("gt_loc", "top1_loc", "top5_loc") if counts.classified else ("gt_loc",)):
            baseline = None if given else whole[HALF]
            if own is not None:
                yield name, wilson(hits[given, LARGEST, HALF, own], counts.boxed, baseline)
            yield f"{name}_max", wilson(hits[given, CONTOURS.index(contours), HALF].max(), counts.boxed, baseline)
        yield "max_box_acc", wilson(hits[0, LARGEST, HALF].max(), counts.boxed, whole[HALF])
        # The mean of the three intervals is as wide as the mean's own interval could be.
        bars = [wilson(hits[0, ALL, bar].max(), counts.boxed, whole[bar]) for bar in range(len(IOU_PERCENTS))]
        yield "max_box_acc_v2", Figure(*np.array(bars).mean(axis=0))
    if counts.masked:
        folds = counts.pixel_histograms
        everything = folds[:, 0].sum() / max(float(folds.sum()), 1)
        yield "pxap", jackknife(folds, pixels.average_precision)._replace(whole_image=everything)
        if own is not None:
            overlap = jackknife(folds, lambda found: pixels.pixel_ious(found)[own])
            yield "pixel_iou", overlap._replace(whole_image=everything)
    if counts.classified:
        yield "top1_cls", wilson(counts.class_hits[0], counts.classified)
        yield "top5_cls", wilson(counts.class_hits[1], counts.classified)


def best_threshold(counts: Counts) -> float | None:
    """The threshold of `max_box_acc` or, with masks alone, of the best pixel IoU. Ties go to the middle one."""
    if not counts.boxed and not counts.masked:
        return None
    curve = counts.box_hits[0, LARGEST, HALF] if counts.boxed else pixels.pixel_ious(counts.pixel_histograms.sum(0))
    best = np.flatnonzero(curve == curve.max())
    return round(float(THRESHOLDS[best[len(best) // 2]]), 3)


def report_boxes(counts: Counts, split: str, contours: str, threshold: float | None) -> dict[str, Any]:
    """The result of `eval` and `score`. `threshold` is the model's own."""
    figures = dict(_figures(counts, contours, None if threshold is None else threshold_index(threshold)))
    result: dict[str, Any] = {
        "split": split,
        "images": counts.images,
        "images_with_boxes": counts.boxed,
        "images_with_masks": counts.masked,
        "contours": contours,
        "threshold": threshold,
        "best_threshold": best_threshold(counts),
        **tabulate(figures),
    }
    if counts.boxed:
        result["hits"] = {
            mode: {f"iou{bar}": curve.tolist() for bar, curve in zip(IOU_PERCENTS, curves, strict=True)}
            for mode, curves in zip(("largest_contour", "all_contours", "merged"), counts.box_hits[0], strict=True)
        }
    return result


def figures_in(result: dict[str, Any]) -> dict[str, float]:
    """Only the metrics of a report."""
    return {name: result[name] for name in result.get("intervals", ())}

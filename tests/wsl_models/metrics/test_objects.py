"""Object scores, against pycocotools."""

import copy
import json
import subprocess
import sys

import numpy as np
import pytest
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import wslab
from tests.helpers import write

NAMES = ["cat", "Dog", "unseen"]


def coco_file(objects, photos, folder=""):
    """From (photo, class, box, score or crowd), with an ellipse in each box."""

    def annotation(key, photo, label, box, more):
        x, y, width, height = box
        down, across = np.ogrid[:60, :80]
        inside = ((2 * (across - x) + 1) / width - 1) ** 2 + ((2 * (down - y) + 1) / height - 1) ** 2 <= 1
        rle = coco_masks.encode(np.asfortranarray(inside, np.uint8))
        shape = {"segmentation": rle | {"counts": rle["counts"].decode()}, "area": int(inside.sum())}
        return {"id": key, "image_id": photo, "category_id": label + 1, "bbox": list(box), "iscrowd": 0} | shape | more

    return {
        "info": {},
        "images": [{"id": at, "file_name": f"{folder}{at}.jpg", "width": 80, "height": 60} for at in photos],
        "categories": [{"id": at, "name": name} for at, name in enumerate(NAMES, start=1)],
        "annotations": [annotation(key, *one) for key, one in enumerate(objects, start=1)],
    }


def drawn(seed):
    """Near misses, doubles, crowds, equal scores, and a class that is never true."""
    random, true, found = np.random.default_rng(seed), [], []
    for photo in random.integers(30, size=90).tolist():
        label, box = int(random.integers(2)), np.r_[random.integers(3, 30, 2), random.integers(8, 26, 2)]
        true.append((photo, label, box.tolist(), {"iscrowd": int(random.random() < 0.15)}))
        for _ in range(random.integers(4)):
            near, other = (box + random.integers(-3, 4, 4)).tolist(), int(random.integers(3))
            found.append((photo, label if random.random() < 0.8 else other, near, {"score": random.integers(9) / 8}))
    return coco_file(true, random.permutation(32).tolist()), coco_file(found, range(32), "elsewhere/")


def scored(tmp_path, truth, labels, **options):
    write(tmp_path, {"truth.json": json.dumps(truth), "labels.json": json.dumps(labels)})
    return wslab.score("truth.json", "labels.json", **options)


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_is_pycocotools(seed, tmp_path):
    truth, labels = drawn(seed)
    ours, official = scored(tmp_path, truth, labels), COCO("truth.json")

    for kind, name in (("bbox", "box"), ("segm", "mask")):
        evaluation = COCOeval(official, official.loadRes(copy.deepcopy(labels["annotations"])), kind)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        by_class = evaluation.eval["precision"][0, :, :2, 0, -1].mean(axis=0)
        assert [ours.scores[f"{name}_ap"], ours.scores[f"{name}_ap50"]] == pytest.approx(
            100 * evaluation.stats[:2], abs=1e-3
        )
        assert [row[f"{name}_ap50"] for row in ours.per_class[:2]] == pytest.approx(100 * by_class, abs=1e-3)
    assert all(low < ours.scores[name] < high for name, (low, high) in ours.intervals.items())


def test_the_figures_are_the_reference_scorers(shared, tmp_path):
    ours = scored(tmp_path, *drawn(5))
    command = [sys.executable, shared / "score_labels.py", "truth.json", "labels.json"]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert ours.scores.keys() - theirs.keys() == {"precision", "recall"}
    assert ours.scores | {"precision": 0, "recall": 0} == pytest.approx(
        {name: theirs.get(name, 0) for name in ours.scores}, abs=0.051
    )


def test_precision_and_recall_count_only_the_truths_photos(tmp_path, cli):
    box, apart, sure = [5, 5, 20, 20], [40, 30, 20, 20], {"score": 0.9}
    truth = coco_file([(0, 0, box, {}), (0, 0, apart, {}), (1, 0, box, {}), (2, 0, box, {})], range(3))
    labels = coco_file([(0, 0, box, sure), (0, 0, box, sure), (1, 0, box, sure), (7, 0, box, sure)], [0, 1, 7])
    labels["images"][1]["labelled_by"] = "user"
    result, others = scored(tmp_path, truth, labels), scored(tmp_path, truth, labels, skip_corrected=True)
    printed = cli("score", "--truth", "truth.json", "--labels", "labels.json")[1]

    assert (result.scores["precision"], result.scores["recall"], result.objects) == (66.6667, 50, 3)
    assert (others.scores["precision"], others.scores["recall"], others.photos) == (50, 33.3333, 2)
    assert "count as missed (1): 2.jpg" in printed
    assert "add --skip-corrected" in printed


def test_intervals_narrow_with_more_photos(tmp_path):
    def width(photos):
        true = [(at, 0, [5, 5, 20, 20], {}) for at in range(photos)]
        found = [(at, 0, [5 + 40 * (at % 3 == 0), 5, 20, 20], {"score": at % 7 / 7}) for at in range(photos)]
        intervals = scored(tmp_path, coco_file(true, range(photos)), coco_file(found, range(photos))).intervals
        return np.diff([intervals[name] for name in ("box_ap50", "corloc", "precision", "recall")])

    assert (width(400) < width(25) / 2).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda labels: [image.update(file_name=f"x{image['id']}") for image in labels["images"]],
            "no photo in common",
        ),
        (lambda labels: [entry.update(name=f"c{entry['id']}") for entry in labels["categories"]], "no class in common"),
        (lambda labels: labels["images"][0].update(width=60, height=80), "as 80x60 and 60x80"),
        (lambda labels: labels["images"][1].update(file_name="other/0.jpg"), "fits several photos"),
        (lambda labels: labels.pop("images"), "'images' is missing"),
    ],
)
def test_labels_of_other_photos_are_refused(change, message, tmp_path):
    truth, labels = drawn(0)
    change(labels)
    with pytest.raises(wslab.UserError, match=message):
        scored(tmp_path, truth, labels)

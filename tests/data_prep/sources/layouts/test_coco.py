import json

import numpy as np
import pytest
from pycocotools import mask as rle

from data_prep.masks import IGNORE
from tests.helpers import edges, mask_of, rows, tags

CATEGORIES = [{"id": 90, "name": "brush"}, {"id": 1, "name": "person"}, {"id": 13, "name": "sign"}]


def annotation(category, segmentation, crowd=0):
    return {
        "image_id": 7,
        "category_id": category,
        "segmentation": segmentation,
        "iscrowd": crowd,
        "bbox": [1, 2, 3, 4],
    }


def files(annotations, year=2017, categories=CATEGORIES):
    images = [{"id": key, "file_name": f"{key}.jpg", "width": 40, "height": 30} for key in (7, 8)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    photos = {f"val{year}/{key}.jpg": key for key in (7, 8, 9)}
    return photos | {f"annotations/instances_val{year}.json": json.dumps(document)}


@pytest.mark.parametrize("year", [2014, 2017])
def test_polygons_runs_crowds_and_gaps(year, pack_files):
    small = np.zeros((30, 40), np.uint8, order="F")
    small[2:4, 22:24] = 1
    compressed = {"size": [30, 40], "counts": rle.encode(small)["counts"].decode()}
    crowd = annotation(1, {"size": [30, 40], "counts": [0, 300, 900]}, crowd=1)
    polygon = annotation(13, [[1, 1], [20, 0, 30, 0, 30, 10, 20, 10]])
    no_outline = annotation(1, []) | {"bbox": [8, 2, 5, 4]}
    dataset = pack_files(files([annotation(90, compressed), polygon, crowd, no_outline], year))
    expected = 3 * small.astype(int)
    expected[:10, 20:30] += 2 * (small[:10, 20:30] == 0)
    expected[:, :10] = 1
    expected[2:6, 10:13] = IGNORE  # What no other object covers of the one with a box alone.

    assert [(entry.name, entry.id) for entry in dataset.manifest.classes] == [
        ("person", "1"),
        ("sign", "13"),
        ("brush", "90"),
    ]
    assert tags(dataset) == {"7.jpg": ["person", "sign", "brush"], "8.jpg": []}
    assert edges(rows(dataset)["7.jpg"])[0] == [1, 2, 4, 6]
    assert [box["crowd"] for box in rows(dataset)["7.jpg"]["boxes"]] == [False, False, True, False]
    np.testing.assert_array_equal(mask_of(dataset, "7.jpg"), expected)
    assert not mask_of(dataset, "8.jpg").any()
    assert dataset.manifest.notes == [f"Left out images that the JSON does not list (1): val{year}/9.jpg"]


def test_more_classes_than_a_byte_holds(pack_files):
    categories = [{"id": key, "name": f"c{key}"} for key in range(1, 400)]
    dataset = pack_files(files([annotation(255, [[0, 0, 40, 0, 40, 30, 0, 30]])], categories=categories))

    assert (mask_of(dataset, "7.jpg") == 255).all()


def test_boxes_alone_give_no_masks(pack_files):
    assert pack_files(files([annotation(1, [])])).manifest.splits["val"].with_masks == 0


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (annotation(2, []), "the category 2"),
        (annotation(1, {"size": [30, 40], "counts": [5, 9999]}), "do not add up"),
        (annotation(1, {"size": [3, 4], "counts": [12]}), "it is 4x3"),
        (annotation(1, [[0, 0, 1e12, 0, 5, 5]]), "far outside"),
        ({"id": 3}, "lacks its image_id"),
    ],
)
def test_faults_are_named(bad, message, refusal):
    assert message in refusal(files([bad]))


def test_two_years_need_a_choice(pack_files, refusal):
    both = files([], 2014) | files([], 2017)

    assert "--year" in refusal(both)
    assert len(pack_files(both, year="2014").index) == 2


def test_a_year_that_is_not_there_is_refused(refusal):
    files = {"annotations/instances_val2017.json": "{}", "val2017/a.jpg": 1}

    assert "no COCO of 2014, only: 2017" in refusal(files, year="2014")
    assert "the layout is folders" in refusal({"cat/a.jpg": 1}, year="2014")


def test_any_name_will_do_and_a_table_beside_it_comes_first(pack_files, refusal):
    *photos, document = files([annotation(13, [])]).items()
    named = dict(photos) | {"export/survey.JSON": document[1]}

    assert tags(pack_files(named)) == {"7.jpg": ["sign"], "8.jpg": []}
    assert pack_files(named | {"tags.csv": "7.jpg,cat"}).class_names == ["cat"]
    assert "several COCO files" in refusal(named | {"old.json": document[1]})
    assert tags(pack_files(dict(photos) | {"a.json": document[1], "b.json": document[1]}, "b.json"))["7.jpg"] == [
        "sign"
    ]
    both = pack_files(dict(photos) | {"train.json": document[1], "my_test_set.json": document[1]})
    assert {name: split.role for name, split in both.manifest.splits.items()} == {"train": "train", "test": "score"}


def test_a_category_with_boxes_is_an_object_whatever_its_name(pack_files):
    categories = [{"id": 1, "name": "healthy"}, {"id": 2, "name": "empty"}]
    dataset = pack_files(files([annotation(1, []), {"image_id": 8, "category_id": 2}], categories=categories))

    assert (dataset.class_names, tags(dataset)) == (["healthy"], {"7.jpg": ["healthy"], "8.jpg": []})

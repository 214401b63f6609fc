"""Datasets in the forms that other tools write, each with its right reading."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from data_prep.errors import UserError
from data_prep.exports.identities import category_ids
from data_prep.images import checked_pixels, decode
from data_prep.sources.tags import TagOptions
from orchestrator.commands.photo_sets import of_dataset
from tests.helpers import edges, mask_of, packed, rows, tags

PAIR, MIXED = {"disc": 4, "block": 4}, {"disc": 2, "block": 2, "block disc": 2, "block wedge": 2}
PAIRS = {"disc": 8, "block": 8}
READINGS = {
    "hugging_face_jsonl": MIXED,
    "camera_traps": PAIR | {"": 4},
    "yolo_split_first": PAIRS,
    "yolo_images_first": PAIRS,
    "good_folder": PAIR | {"": 4},
    "mvtec": PAIR | {"": 8},
    "one_photo_in_two_folders": {"disc": 3, "block": 3, "block disc": 3, "": 3},
    "split_names_with_a_suffix": PAIRS,
    "splits_inside_classes": PAIRS,
    "imagenet_tars": {"n01440764": 6, "n02102040": 6},
    "confidence_of_zero": PAIR,
    "label_studio_table": MIXED,
    "numpy_lists": MIXED,
    "tags_among_other_columns": {"disc": 2, "block": 2, "block disc": 2, "": 2},
    "tags_that_look_empty": {"Na": 3, "K": 3, "Ca": 3},
    "twelve_bit_tiffs": PAIR,
    "coco_ids_with_gaps": {"disc": 3, "block": 3, "wedge": 3},
    "roboflow_parent_category": PAIRS,
}
REFUSALS = {
    "fiftyone_labels": r"labels\.json",
    "tags_between_spaces": "--tag-separator space",
    "multi_hot_cell": "no names for the classes",
}


@pytest.fixture(scope="module")
def drawn(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("users")
    subprocess.run([sys.executable, shared / "users_files.py", folder], check=True, capture_output=True)
    assert {path.name for path in folder.iterdir()} == READINGS.keys() | REFUSALS.keys()
    return folder


@pytest.fixture
def read(drawn, tmp_path):
    return lambda name, **options: packed(drawn / name, tmp_path / "dataset", replace=True, **options)


@pytest.mark.parametrize("to_label", [False, True], ids=["pack", "label"])
@pytest.mark.parametrize("name", READINGS)
def test_each_photo_has_its_tags(name, to_label, read):
    dataset = read(name, to_label=to_label)

    assert Counter(" ".join(sorted(some)) for some in tags(dataset).values()) == READINGS[name]
    assert set(dataset.class_names) == set(" ".join(READINGS[name]).split())
    assert any("mean no object" in note for note in dataset.manifest.notes) == ("" in READINGS[name])


@pytest.mark.parametrize("name", REFUSALS)
def test_what_cannot_be_known_is_refused(name, read):
    with pytest.raises(UserError, match=REFUSALS[name]):
        read(name)


def test_a_separator_mends_its_refusal(read):
    dataset = read("tags_between_spaces", tag_options=TagOptions(separator="space"))
    assert dataset.class_names == ["block", "disc", "misty", "overcast", "sunny", "wedge"]


@pytest.mark.parametrize(
    "name", ["yolo_split_first", "yolo_images_first", "split_names_with_a_suffix", "splits_inside_classes"]
)
def test_the_given_splits_stand(name, read):
    dataset = read(name)
    roles = [(dataset.manifest.splits[row["split"]].role, "train" in path) for path, row in rows(dataset).items()]

    assert Counter(roles) == {("train", True): 8, ("score", False): 8}
    if name.startswith("yolo"):
        boxes = {row["tags"][0]: edges(row)[0] for row in rows(dataset).values()}
        np.testing.assert_allclose([boxes[0], boxes[1]], [[8, 8, 48, 48], [76, 8, 116, 48]], atol=0.1)


def test_masks_come_from_ground_truth(read):
    dataset = read("mvtec")

    assert [int(mask_of(dataset, f"test/{name}/002.png")[28, 28]) for name in ("disc", "block")] == [2, 0]
    assert mask_of(dataset, "test/good/002.png").tolist() == [[0] * 128] * 96
    assert mask_of(dataset, "train/good/002.png") is None
    assert "training split has no tagged photo" in dataset.manifest.notes[-1]


def test_twelve_bits_keep_their_contrast(read):
    data = read("twelve_bit_tiffs").split("train").image(0)
    pixels = checked_pixels(data, 96)

    assert (int(pixels.min()), pixels.max()) == (pytest.approx(92, abs=3), 219)
    np.testing.assert_array_equal(pixels, decode(data))


@pytest.mark.parametrize(("to_label", "split", "count"), [(True, None, 9), (False, None, 9), (False, "val", 3)])
def test_cocos_ids_stay(to_label, split, count, read):
    photos = of_dataset(dataset := read("coco_ids_with_gaps", to_label=to_label), split)

    assert category_ids(dataset.manifest.classes) == [3, 17, 90]
    assert (photos.identities, len(photos.names)) == ([(500 + 7 * int(name[1]), name) for name in photos.names], count)

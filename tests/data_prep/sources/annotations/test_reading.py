"""The same two objects, as each tool exports them."""

import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wslab
from data_prep.errors import UserError
from data_prep.exports.writing import flat_stems
from data_prep.sources.annotations.matching import PhotoNames, class_places
from data_prep.sources.annotations.reading import read_annotations
from data_prep.storage import locate
from tests.helpers import write

OBJECTS = [("cat", [4, 3, 24, 18]), ("big dog", [20, 15, 40, 30])]
COCO = {
    "images": [{"id": 1, "file_name": "pets/a.jpg", "width": 40, "height": 30}],
    "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "big dog"}],
    "annotations": [
        {"image_id": 1, "category_id": 0, "bbox": [4, 3, 20, 15]},
        {"image_id": 1, "category_id": 1, "segmentation": [[20, 15, 40, 15, 40, 30]]},
    ],
}
YOLO = "0 0.35 0.35 0.5 0.5\n1 0.5 0.5 1 0.5 1 1\n"
XML = "".join(
    f"<object><name>{name}</name><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
    f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
    for name, (x0, y0, x1, y1) in OBJECTS
)
REGIONS = [
    {"x": 10, "y": 10, "width": 50, "height": 50, "rectanglelabels": ["cat"]},
    {"x": 100, "y": 50, "width": 37.5, "height": 200 / 3, "rotation": 90, "rectanglelabels": ["big dog"]},
]
RESULTS = [{"type": "rectanglelabels", "original_width": 40, "original_height": 30, "value": v} for v in REGIONS]
TASKS = [
    {"data": {"image": "/data/upload/3/0a1b2c3d-a.jpg"}, "annotations": [{"result": []}, {"result": RESULTS}]},
    {"data": {"image": "b.jpg"}, "annotations": [{"result": [], "was_cancelled": True}]},
    {"data": {"image": "c.jpg"}, "predictions": [{"result": RESULTS}]},
]
FORMS = {
    "CVAT's COCO": {"annotations/instances_default.json": json.dumps(COCO)},
    "CVAT's YOLO": {"obj.names": "cat\nbig dog\n", "train.txt": "data/a.jpg", "obj_train_data/pets/a.txt": YOLO},
    "CVAT's Ultralytics": {"data.yaml": "names:\n  0: cat\n  1: big dog\ntrain: train.txt", "labels/train/a.txt": YOLO},
    "CVAT's VOC": {"Annotations/pets/a.xml": f"<annotation>{XML}</annotation>", "ImageSets/Main/default.txt": "pets/a"},
    "Label Studio's COCO": {"result.json": json.dumps(COCO).replace("pets/", "images/0a1b2c3d-"), "images/x.jpg": 1},
    "Label Studio's YOLO": {"classes.txt": "cat\nbig dog", "notes.json": "{}", "labels/0a1b2c3d__a.txt": YOLO},
    "our own YOLO": {"data.yaml": 'names: ["cat", "big dog"]', "labels/val/pets_a.txt": YOLO, "corrected.txt": "./a"},
}


def objects_in(place):
    (photo,) = read_annotations(locate(place)).photos
    assert PhotoNames(["pets/b.jpg", "pets/a.jpg"]).find(photo.name) == 1
    return [(one.name, np.round(one.box, 4).tolist()) for one in photo.at_size((40, 30)).objects]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_boxes_as_a_folder_and_as_a_zip(form, tmp_path):
    folder = write(tmp_path / "export", FORMS[form])
    with zipfile.ZipFile("export.zip", "w") as archive:
        for name in FORMS[form]:
            archive.write(folder / name, name)

    assert objects_in("export") == objects_in("export.zip") == OBJECTS


def test_label_studios_own_json_gives_its_last_annotation(tmp_path):
    assert objects_in(write(tmp_path, {"project.json": json.dumps(TASKS)}) / "project.json") == OBJECTS


def test_a_dataset_is_a_truth_by_its_name(tiny_source, tmp_path):
    wslab.pack(tiny_source, "tiny", quiet=True)
    write(tmp_path, {"yolo/classes.txt": "c0", "yolo/labels/test/c0/0.txt": "0 0.475 0.5 0.75 0.8 0.9"})

    assert wslab.score("tiny", "yolo", split="test").scores["recall"] == pytest.approx(100 / 7, abs=1e-3)
    assert wslab.score("tiny", "yolo").photos == 12


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ({"a.txt": YOLO}, "", "YOLO needs its list of classes"),
        ({"classes.txt": "cat", "a.txt": YOLO}, "classes.txt", "a.txt line 2"),
        ({"annotations.xml": "<annotations/>"}, "annotations.xml", "Export it as COCO, YOLO or VOC"),
        ({"a.json": json.dumps(COCO), "b.json": json.dumps(COCO)}, "", "several COCO files"),
        ({"a.json": json.dumps(COCO["annotations"])}, "a.json", "neither COCO with its images"),
        ({"a.json": json.dumps(TASKS).replace("rectanglelabels", "brushlabels")}, "a.json", "type brushlabels"),
        ({"a.json": json.dumps(COCO | {"images": []})}, "a.json", "image 1, which is not listed"),
        ({"a.json": json.dumps(TASKS).replace('"type": "rectanglelabels"', '"type": null')}, "a.json", "type None"),
        ({"a.zip": "no"}, "a.zip", "not a zip"),
        ({"a.csv": "a,b"}, "a.csv", "is not COCO JSON"),
        ({"a.csv": "a,b"}, "absent.json", "no files at"),
    ],
)
def test_what_cannot_be_read_is_named(files, given, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_annotations(locate(write(tmp_path / "in", files) / given))


NAME = st.lists(st.text("aB1 é", min_size=1, max_size=2).filter(str.strip), min_size=1, max_size=3).map("/".join)


@given(st.lists(NAME.map(lambda name: f"x{name}x.jpg"), min_size=1, max_size=6, unique_by=str.lower))
def test_a_photo_is_found_under_other_names_or_refused_and_never_mistaken(names):
    index = PhotoNames(names)
    for at, (name, flat) in enumerate(zip(names, flat_stems(names), strict=True)):
        assert index.find(name) == at
        for other in ("C:\\photos\\" + name.upper().replace("/", "\\"), f"images/train/{flat}.png"):
            try:
                assert index.find(other) == at
            except UserError:
                assert len(names) > 1
    assert index.find("absent.jpg") is None


def test_a_missing_photo_is_not_its_namesake_in_another_folder():
    index = PhotoNames(["ox/1.jpg", "zebu/2.jpg"])
    assert list(map(index.find, ["ox/2.jpg", "export/ox/2.jpg", "labels/2.jpg"])) == [None, None, 1]


def test_spelling_counts_only_where_it_tells_classes_apart():
    assert class_places(["C", "c++", "Big_Dog", "c#"], ["c", "c++", "big dog"]) == {"C": 0, "c++": 1, "Big_Dog": 2}

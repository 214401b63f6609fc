"""Each format, read back with its own loader where one is at hand."""

import json
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from torchvision.datasets import VOCDetection, VOCSegmentation

from data_prep.exports import choose_exports
from data_prep.exports.identities import identities
from data_prep.exports.instances import outline
from data_prep.exports.labels import LabelledPhoto, Labels, LabelStore
from data_prep.exports.writing import flat_names
from data_prep.exports.yolo import one_ring
from data_prep.storage import locate
from data_prep.storage.output_folder import OutputFolder
from tests.helpers import edges, encoded, packed, picture, rows, tags

CLASSES = ["no", 'R&D <"cat">']


def in_two_pieces():
    inside = np.zeros((40, 30), bool)
    inside[10:20, 3:12] = inside[10:30, 16:27] = True
    return inside


def export(folder, classes):
    """A photo that is stored on its side, whose object is worked out at half size, and a photo with nothing."""
    files, names = (
        [encoded(picture(size=(80, 60)), orientation=6), encoded(picture(), "TIFF")],
        ["a b/x.jpg", "a b/X.tif"],
    )
    store, exports = LabelStore(locate(folder / "spool")), choose_exports(["all"])
    found = outline(in_two_pieces(), (60, 80), len(classes) - 1, 0.75)
    store.add([LabelledPhoto(0, names[0], (60, 80), [found]), LabelledPhoto(1, names[1], (40, 30), [])])
    labels = Labels("photos", classes, store, files.__getitem__, range(1, len(classes) + 1), identities(names))
    with (out := OutputFolder(locate(folder / "out"), [top for top, _ in exports], "a test")).replacing():
        for top, write_to in exports:
            write_to(labels, out, top)
    return folder / "out"


@pytest.fixture
def exported(tmp_path):
    return export(tmp_path, CLASSES)


def test_coco(exported):
    coco, boxes = COCO(exported / "coco.json"), COCO(exported / "coco-boxes.json")
    (found,) = coco.anns.values()

    assert [image["file_name"] for image in coco.imgs.values()] == ["a b/x.jpg", "a b/X.tif"]
    assert (found["bbox"], found["score"], coco.cats[found["category_id"]]["name"]) == (
        [6, 20, 48, 40],
        0.75,
        CLASSES[1],
    )
    np.testing.assert_array_equal(coco.annToMask(found), in_two_pieces().repeat(2, 0).repeat(2, 1))
    assert found["area"] == 4 * in_two_pieces().sum()
    assert (boxes.anns[1]["bbox"], boxes.anns[1]["segmentation"]) == (found["bbox"], [])


@pytest.mark.parametrize("top", ["yolo", "yolo-polygons"])
def test_yolo(top, exported):
    metadata = yaml.safe_load((exported / top / "data.yaml").read_text())
    images = {
        Image.open(path).size: path
        for split in ("train", "val")
        for path in (exported / top / metadata[split]).iterdir()
    }
    lines = {
        size: (exported / top / "labels" / p.parent.name / f"{p.stem}.txt").read_text() for size, p in images.items()
    }
    label, *values = map(float, lines[60, 80].split())

    assert (metadata["names"], lines[40, 30], label) == (dict(enumerate(CLASSES)), "", 1)
    if top == "yolo":
        assert values == [0.5, 0.5, 0.8, 0.5]
    else:
        ring = (np.reshape(values, (-1, 2)) * (30, 40)).astype(np.int32)
        assert (cv2.fillPoly(np.zeros((40, 30), np.uint8), [ring], 1) != in_two_pieces()).sum() <= 4


def test_voc(exported, tmp_path):
    (tmp_path / "VOCdevkit").mkdir()
    (tmp_path / "VOCdevkit/VOC2012").symlink_to(exported / "voc")
    (photo, metadata), (_, mask) = (
        VOCDetection(tmp_path, image_set="train")[0],
        VOCSegmentation(tmp_path, image_set="train")[0],
    )
    (found,) = metadata["annotation"]["object"]

    assert (photo.size, mask.mode, found["name"]) == ((60, 80), "P", CLASSES[1])
    np.testing.assert_array_equal(mask, 2 * in_two_pieces().repeat(2, 0).repeat(2, 1))
    assert sorted(map(edges, rows(packed(exported / "voc", tmp_path / "again")).values())) == [[], [[6, 20, 54, 60]]]


def test_label_studio(exported):
    task, empty = json.loads((exported / "label-studio/tasks.json").read_text())
    tools = {tool.get("name"): tool for tool in ElementTree.parse(exported / "label-studio/config.xml").getroot()}
    box, _ = results = task["predictions"][0]["result"]

    shown = [Image.open(exported / t["data"]["image"].removeprefix("/data/local-files/?d=")) for t in (task, empty)]
    assert [(image.format, image.size) for image in shown] == [("JPEG", (60, 80)), ("JPEG", (40, 30))]
    assert (task["data"]["name"], empty["predictions"][0]["result"]) == ("a b/x.jpg", [])
    assert [box["value"][key] for key in ("x", "y", "width", "height")] == [10, 25, 80, 50]
    for result in results:
        tool = tools[result["from_name"]]
        assert (tool.tag.lower(), [tool[1].get("value")]) == (result["type"], result["value"][result["type"]])


@given(st.lists(st.text("aA./ é_", min_size=1, max_size=5), unique=True))
def test_flat_names_are_plain_and_differ(names):
    flat = flat_names(LabelledPhoto(row, name, (1, 1), []) for row, name in enumerate(names)).values()

    assert len({name.lower() for name in flat}) == len(names)
    assert not set("./ ") & set("".join(flat))


@given(st.integers(0, 999), st.integers(1, 4))
def test_an_outline_has_its_masks_box_at_any_size_and_one_ring_keeps_every_corner(seed, scale):
    inside = cv2.resize(np.random.default_rng(seed).random((4, 5)), (25, 20)) > 0.45
    found = outline(inside, (25 * scale, 20 * scale), 0, 1)
    x, y, width, height = cv2.boundingRect(found.mask().astype(np.uint8))

    assert found.box == [x, y, x + width, y + height]
    assert np.abs(np.array([x, y, width, height]) / scale - cv2.boundingRect(inside.view(np.uint8))).max() <= 1
    assert set(map(tuple, one_ring(found.polygons))) == {
        tuple(p) for ring in found.polygons for p in np.reshape(ring, (-1, 2))
    }


def test_names_that_a_format_has_a_meaning_for_stay_classes(tmp_path):
    out = export(tmp_path, names := ["08", "1e3", "#1", "a_b", "Background", "a:b"])
    again = packed(out / "voc", tmp_path / "again")

    assert again.class_names == ["08", "1e3", "_1", "a_b", "Background_", "a_b_"]
    assert list(tags(again).values()).count(["a_b_"]) == 1
    assert (out / "yolo/data.yaml").read_text().splitlines()[3:5] == ['  0: "08"', '  1: "1e3"']
    assert packed(out / "yolo", tmp_path / "yolo").class_names == names


def test_past_a_palettes_room_each_class_has_its_own_8_bit_colour(tmp_path):
    out = export(tmp_path, [f"c{at}" for at in range(600)])
    colours = [line.split(":")[1] for line in (out / "voc/labelmap.txt").read_text().splitlines()]
    masks = [Image.open(file) for file in (out / "voc/SegmentationClass").iterdir()]
    painted = {",".join(map(str, colour)) for mask in masks for _, colour in mask.getcolors()}

    assert (len(set(colours)), {mask.mode for mask in masks}, painted) == (601, {"RGB"}, {colours[0], colours[600]})


@given(st.lists(st.text(min_size=1), unique=True), st.integers(0, 9))
def test_more_photos_change_no_id(names, count):
    before, after = identities(names[count:]), identities(names)

    assert (before, len({key for key, _ in after})) == (after[count:], len(names))


def test_the_users_ids_stay_unless_two_photos_share_one():
    assert identities(["x/a.jpg", "x/b.jpg"], [(7, "a.jpg"), ("k", "b.jpg")]) == [(7, "a.jpg"), ("k", "b.jpg")]
    assert identities(["x/a.jpg", "y/a.jpg"], [(7, "a.jpg"), (8, "a.jpg")]) == [(7, "x/a.jpg"), (8, "y/a.jpg")]
    assert identities(["x/a.jpg", "x/b.jpg"], [(0, "a.jpg"), (0, "b.jpg")]) == identities(["x/a.jpg", "x/b.jpg"])

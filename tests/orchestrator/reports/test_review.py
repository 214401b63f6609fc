"""Each kind of correction, from the page to the files."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_masks

import wslab
from tests.helpers import encoded, picture, small_run, write

pytestmark = pytest.mark.slow
SIZE = (640, 480)


def objects_by_photo(folder):
    coco = json.loads((folder / "coco.json").read_text())
    names = {entry["id"]: entry["name"] for entry in coco["categories"]}
    found = {image["id"]: [] for image in coco["images"]}
    for one in coco["annotations"]:
        found[one["image_id"]].append(one | {"name": names[one["category_id"]]})
    return {image["file_name"]: found[image["id"]] for image in coco["images"]}


def boxes(objects):
    return [(one["name"], one["bbox"]) for one in objects]


def test_each_kind_of_correction_reaches_coco_and_yolo(browser, tiny_backbone, tmp_path):
    from playwright.sync_api import expect

    names = [f"{'cat' if at < 7 else 'dog'}/{at}.jpg" for at in range(10)]
    write(tmp_path / "photos", {name: encoded(picture(at, (8, 6)).resize(SIZE)) for at, name in enumerate(names)})
    settings = small_run("detect", tiny_backbone, sam="facebook/sam2.1-hiera-tiny", evidence="detail")[1]
    first = wslab.label("photos", "out", settings, formats="yolo", min_score=0, name="pets", quiet=True)
    before = objects_by_photo(tmp_path / "out")

    with browser() as page:
        faults = []
        page.on("pageerror", lambda fault: faults.append(fault))
        page.goto((tmp_path / "out/report.html").as_uri())
        page.select_option("#order", "name")

        def keys(*each):
            for key in each:
                page.keyboard.press(key)

        def arrive(name):
            expect(page.locator("#title")).to_have_text(name)
            expect(page.locator("#stage .mask")).to_have_count(len(before[name]))

        def drag(start, end):
            frame = page.locator("#stage image").last.bounding_box()
            for (x, y), then in ((start, page.mouse.down), (end, page.mouse.up)):
                scale = frame["width"] / SIZE[0]
                page.mouse.move(frame["x"] + x * scale, frame["y"] + y * scale, steps=3)
                then()

        page.get_by_role("link", name=names[0]).press("Enter")
        arrive(names[0])
        keys("Enter")  # Accept.
        arrive(names[1])
        keys("j", "Delete", "n")  # Remove.
        arrive(names[2])
        page.locator("#objects button").first.click()  # Change the class.
        page.select_option("#label", "dog")
        page.click("#accept")
        arrive(names[3])
        page.click("[data-do=draw]")  # Draw, move and resize, with the mouse.
        drag((300, 200), (100, 100))
        page.click("[data-do=draw]")
        page.locator("#objects button").last.click()
        drag((200, 150), (220, 180))
        expect(page.locator("#objects li")).to_have_count(len(before[names[3]]) + 1)
        drag((324, 234), (364, 254))
        keys("n")
        arrive(names[4])
        keys("2", "b", "ArrowRight", "Shift+ArrowDown", "n")  # And with the keyboard.
        arrive(names[5])
        page.click("#tags button")  # Fix a tag.
        page.select_option("#add-tag", "dog")
        expect(page.locator("#tags")).to_have_text("dog ×")  # noqa: RUF001
        keys("n")
        arrive(names[6])
        keys("t", "b", "c", "Enter")  # Undo, from another photo.
        arrive(names[7])
        keys(*"zzzz", "Shift+Z", "z")
        arrive(names[6])
        expect(page.locator("#status")).to_be_empty()

        page.reload()
        arrive(names[6])
        page.go_back()
        arrive(names[7])
        expect(page.locator("aside .marked")).to_have_text("6 reviewed, 6 not saved")
        with page.expect_download() as download:
            keys("s")
        download.value.save_as("photos/corrections.json")

        options = {"corrections": "photos/corrections.json", "min_score": 0, "name": "pets", "quiet": True}
        second = wslab.label("photos", "out", settings, **options)
        page.reload()
        keys("Escape")
        page.select_option("#show", "reviewed")
        expect(page.locator("#count")).to_have_text("6 of 10 photos")
        expect(page.locator("header .marked")).to_be_empty()
        assert faults == []

    after = objects_by_photo(tmp_path / "out")
    old, new = ([boxes(side[name]) for name in names] for side in (before, after))
    assert (second.run, second.photos, second.corrected) == (first.run, 10, 6)
    assert [one["segmentation"] for one in after[names[0]]] == [one["segmentation"] for one in before[names[0]]]
    assert new[:3] == [old[0], old[1][1:], [("dog", old[2][0][1]), *old[2][1:]]]
    assert new[3] == [*old[3], ("cat", pytest.approx([120, 130, 240, 120], abs=1))]
    (*rest, (name, (x, y, width, height))) = new[4]
    assert (rest, name, x + width / 2 > 320, y + height / 2 > 240, height > width) == (old[4], "dog", True, True, True)
    assert {name for name, _ in new[5]} == {"dog"}
    assert [{one["labelled_by"] for one in after[names[at]]} for at in (3, 5, 6)] == [{"user"}, {"model"}, {"model"}]
    x, y, width, height = after[names[3]][-1]["bbox"]
    mask = coco_masks.decode(after[names[3]][-1]["segmentation"])
    assert 0 < mask.sum() == mask[y : y + height, x : x + width].sum() < width * height

    assert len((tmp_path / "out/yolo/corrected.txt").read_text().split()) == 6
    for name, objects in zip(names, new, strict=True):
        (file,) = (tmp_path / "out/yolo/labels").glob(f"*/{name[:-4].replace('/', '_')}.txt")
        lines = np.array(file.read_text().split(), float).reshape(-1, 5) * [1, *SIZE, *SIZE]
        wanted = [[name == "dog", x + w / 2, y + h / 2, w, h] for name, (x, y, w, h) in objects]
        assert lines == pytest.approx(np.reshape(wanted, (-1, 5)), abs=0.01)

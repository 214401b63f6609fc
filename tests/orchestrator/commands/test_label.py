"""`label`, on class folders and on a table of tags."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from orchestrator.commands.demo import CLASSES, draw_scene
from orchestrator.predictor import Predictor
from tests.helpers import as_settings, encoded, small_run, tracked_runs, write
from wsl_models import backbone
from wsl_models.metrics.boxes import overlaps


@pytest.mark.slow
def test_small_objects_off_centre_are_found_from_class_folders(tmp_path, cli, monkeypatch):
    random, files, true = np.random.default_rng(0), {}, {}
    for at in range(40):
        pixels, inside = draw_scene(CLASSES[at % 2], random, small=True)
        name, photo = f"{CLASSES[at % 2]}/{at}.jpg", Image.fromarray(pixels)
        files[name] = encoded(photo.rotate(90), orientation=6, quality=92) if at % 4 else encoded(photo, quality=92)
        true[name] = cv2.boundingRect(inside.view(np.uint8))
    photos = write(tmp_path / "photos", files | {"checked/broken.jpg": b"no"})
    label = ("label", photos, "--out", photos, "test_size=224", "--json")
    result = json.loads(cli(*label)[1])

    coco = json.loads((photos / "coco.json").read_text())
    top = {found["image_id"]: found["bbox"] for found in reversed(coco["annotations"])}
    pairs = [np.array([top[image["id"]], true[image["file_name"]]]) for image in coco["images"]]
    corners = [np.hstack([pair[:, :2], pair[:, :2] + pair[:, 2:]]) for pair in pairs]
    assert (result["recipe"], result["photos"], result["skipped"][0]["photo"]) == ("detect", 40, "checked/broken.jpg")
    assert np.mean([overlaps(pair[:1], pair[1:])[0] >= 0.5 for pair in corners]) >= 0.8

    predict = Predictor.of(result["run"])
    assert predict(photos / "dotted/1.jpg")[0].name == "dotted"
    assert predict(Image.new("RGB", (300, 200), "white")) == []

    calls, real = [], backbone.FrozenBackbone.__call__
    monkeypatch.setattr(backbone.FrozenBackbone, "__call__", lambda self, x: calls.append(len(x)) or real(self, x))
    write(photos, {"dotted/new.png": Image.fromarray(draw_scene("dotted", random, small=True)[0])})
    assert (json.loads(cli(*label)[1])["photos"], sum(calls)) == (41, 1)
    (photos / "coco.json").write_text("edited")
    assert (cli(*label)[0], (photos / "coco.json").read_text()) == (2, "edited")


def test_several_tags_on_a_photo_give_an_object_for_each(tiny_backbone, tmp_path, cli):
    tags = {f"{at}.jpg": [[], ["cat"], ["cat", "dog"], ["dog"]][at % 4] for at in range(8)}
    write(tmp_path, {"tags.csv": "image,tags\n" + "\n".join(f"{name},{';'.join(some)}" for name, some in tags.items())})
    write(tmp_path / "photos", {name: at for at, name in enumerate(tags)})
    settings = (f"backbone={tiny_backbone}", "crop=32", "test_size=32", "steps=10", "sam=none", "--min-score", 0)
    result = json.loads(cli("label", "photos", "--tags", "tags.csv", "--out", "out", *settings, "--json")[1])
    coco = json.loads((tmp_path / "out/coco.json").read_text())

    def classes_in(image):
        found = {found["category_id"] for found in coco["annotations"] if found["image_id"] == image["id"]}
        return [category["name"] for category in coco["categories"] if category["id"] in found]

    assert (result["recipe"], {image["file_name"]: classes_in(image) for image in coco["images"]}) == ("detect", tags)


@pytest.fixture
def label(tiny_backbone, tmp_path, cli):
    write(
        tmp_path / "photos",
        {f"{name}/{at}.jpg": 10 * len(name) + at for name in ("ox", "zebu", "empty") for at in range(3)},
    )
    recipe, settings = small_run("segment", tiny_backbone)
    return lambda *more: cli("label", "photos", "--out", "out", "--recipe", recipe, *as_settings(settings), *more)


def test_what_was_read_is_said_before_training_and_the_run_has_pictures(label, tmp_path):
    write(tmp_path / "photos", {"ox/old/9.jpg": 9})
    before = label()[2].partition("Training")[0]
    client, (tracked,) = tracked_runs()

    assert "from the folders' names: ox (4), zebu (3). Photos: 10, of which 3 have no tag." in before
    assert "merged into their classes (1): ox/old" in before
    assert "mean no object: empty (3)" in before
    assert len(client.list_artifacts(tracked.info.run_id, "pictures")) == 7


def test_a_later_result_replaces_every_format_and_keeps_the_ids(label, tmp_path, cli):
    def ids():
        return {i["file_name"]: i["id"] for i in json.loads((tmp_path / "out/coco.json").read_text())["images"]}

    label("--format", "yolo")
    before = ids()
    write(tmp_path / "photos", {f"ant/{at}.jpg": at for at in range(3)})
    result = json.loads(label("--json")[1])

    assert before.items() < ids().items()
    assert (tmp_path / "out/yolo/data.yaml").read_text().splitlines()[3] == '  0: "ant"'
    assert "holds the results of `label`" in cli("predict", result["run"], "photos", "--out", "out")[2]


def test_lost_labels_are_found_again(label, tmp_path):
    label()
    before = (tmp_path / "out/coco.json").read_text()
    (part,) = tmp_path.glob("workspace/runs/*/labels-*/*.part")
    part.unlink()

    assert (label()[0], (tmp_path / "out/coco.json").read_text()) == (0, before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "/proc/out"], "Cannot write in"),
        (["--name", "a/b"], "cannot name a run"),
        (["--tag-column", "tags"], "no use in the folders layout"),
        (["--none", "ox,zebu,empty"], "No photo has a tag. Taken to mean no object"),
    ],
)
def test_a_mistake_is_refused_before_any_training(options, message, label, tmp_path):
    status, _, error = label(*options)
    assert (status, message in error, list(tmp_path.glob("workspace/runs/*/"))) == (2, True, [])


def test_one_class_with_no_untagged_photo_is_warned_of_by_any_recipe(label):
    assert (
        "With one class"
        in label("--none", "", "--tags", write(Path(), {"t.csv": "ox/0.jpg,a\nox/1.jpg,a"}) / "t.csv")[2]
    )

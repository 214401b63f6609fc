"""`label`, on class folders and on a table of tags."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from orchestrator.commands.demo import CLASSES, draw_scene
from orchestrator.predictor import Predictor
from tests.helpers import encoded, write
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
    settings = (f"backbone={tiny_backbone}", "crop=32", "test_size=32", "steps=10", "sam=none")
    result = json.loads(cli("label", "photos", "--tags", "tags.csv", "--out", "out", *settings, "--json")[1])
    coco = json.loads((tmp_path / "out/coco.json").read_text())

    def classes_in(image):
        found = {found["category_id"] for found in coco["annotations"] if found["image_id"] == image["id"]}
        return [category["name"] for category in coco["categories"] if category["id"] in found]

    assert (result["recipe"], {image["file_name"]: classes_in(image) for image in coco["images"]}) == ("detect", tags)

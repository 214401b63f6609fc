"""What `label` takes as corrections, and how a folder keeps them."""

import json
import shutil
from pathlib import Path

import pytest

import wslab
from tests.helpers import small_run, write
from wsl_models.backbone import FrozenBackbone
from wsl_models.instances.sam import Sam
from wsl_models.methods.detect import teaching

PHOTOS = {f"{name}/{at}.jpg": 10 * len(name) + at for name in ("ox", "zebu") for at in range(6)} | {"good/0.jpg": 1}
BOX = [4.5, 3, 20, 15.25]


@pytest.fixture
def label(tiny_backbone, tmp_path):
    write(tmp_path / "photos", PHOTOS)
    recipe, settings = small_run("segment", tiny_backbone, steps=2)
    return lambda **more: wslab.label("photos", "out", settings, recipe=recipe, quiet=True, **{"min_score": 0} | more)


def coco_of(boxes, size=(40, 30), name="zebu"):
    """A file with a box, or None, for each photo."""
    images = [{"id": at, "file_name": file, "width": size[0], "height": size[1]} for at, file in enumerate(boxes)]
    found = [{"image_id": at, "category_id": 5, "bbox": box} for at, box in enumerate(boxes.values()) if box]
    content = {"images": images, "annotations": found, "categories": [{"id": 5, "name": name}]}
    return write(Path(), {"given.json": json.dumps(content)}) / "given.json"


def users():
    """The class and box of each object, in the photos that are marked as the user's."""
    coco = json.loads(Path("out/coco.json").read_text())
    names = {entry["id"]: entry["name"] for entry in coco["categories"]}
    return {
        image["file_name"]: [
            (names[a["category_id"]], a["bbox"]) for a in coco["annotations"] if a["image_id"] == image["id"]
        ]
        for image in coco["images"]
        if image["labelled_by"] == "user"
    }


def test_a_corrected_photo_is_the_users_in_every_format(label):
    given = coco_of({"C:\\export\\ox\\1.JPG": [2 * edge for edge in BOX], "ox/2.jpg": None}, (80, 60), "Zebu")
    label(corrections=given, formats="all", min_score=1)
    tasks = {task["data"]["name"]: task for task in json.loads(Path("out/label-studio/tasks.json").read_text())}

    assert users() == {"ox/1.jpg": [("zebu", BOX)], "ox/2.jpg": []}
    for labels in ("coco-boxes.json", "yolo", "voc", "label-studio/tasks.json"):
        assert wslab.score(given, f"out/{labels}").scores["box_ap"] == 100, labels
    assert sorted(Path(line).stem for line in Path("out/yolo/corrected.txt").read_text().split()) == ["ox_1", "ox_2"]
    assert "<labelled_by>user<" in Path("out/voc/Annotations/ox_2.xml").read_text()
    assert [name for name, task in sorted(tasks.items()) if "annotations" in task] == ["ox/1.jpg", "ox/2.jpg"]


def test_no_later_round_drops_a_correction(label, tmp_path):
    label(corrections=coco_of({"ox/0.jpg": BOX, "ox/1.jpg": BOX, "ox/2.jpg": BOX, "ox/new.jpg": BOX}), name="herd")
    label(corrections=coco_of({"ox/0.jpg": [1, 1, 5, 5], "ox/3.jpg": BOX}), name="herd")
    both = {"ox/0.jpg": [("zebu", [1, 1, 5, 5])]} | {f"ox/{at}.jpg": [("zebu", BOX)] for at in (1, 2, 3)}
    assert users() == both

    write(tmp_path / "photos", {"ox/1.jpg": 98, "ox/new.jpg": 99})
    (tmp_path / "photos/ox/2.jpg").unlink()
    (tmp_path / "photos/ox/3.jpg").rename("photos/zebu/moved.jpg")
    result = label(name="herd")
    notes = " ".join(result.notes)
    assert (result.run, users().keys()) == ("herd", {"ox/0.jpg", "ox/new.jpg", "zebu/moved.jpg"})
    assert "ox/1.jpg (the photo has changed), ox/2.jpg (the photo is missing)" in notes
    assert wslab.Predictor.of(notes.partition("run 'herd' is now '")[2].partition("'")[0]).classes == ["ox", "zebu"]

    shutil.rmtree("photos")
    write(tmp_path / "photos", PHOTOS)
    label(workspace="another")
    assert users() == both


def test_edits_to_coco_json_are_corrections_and_the_file_is_kept(label):
    label()
    coco = json.loads(Path("out/coco.json").read_text())
    ids = {image["file_name"]: image["id"] for image in coco["images"]}
    coco["annotations"] = [one for one in coco["annotations"] if one["image_id"] != ids["ox/0.jpg"]]
    coco["annotations"].append({"image_id": ids["good/0.jpg"], "category_id": 1, "bbox": BOX, "remark": "mine"})
    Path("out/coco.json").write_text(edited := json.dumps(coco))
    label()

    assert users() == {"ox/0.jpg": [], "good/0.jpg": [("ox", BOX)]}
    assert [file.read_text() for file in Path("out/.wslab-edited").iterdir()] == [edited]


def test_photos_that_nobody_touched_in_another_tool_are_not_corrections(label):
    label(formats="yolo")
    shutil.copytree("out/yolo", "returned")
    next(Path("returned").glob("labels/*/zebu_0.txt")).write_text("0 0.5 0.5 0.5 0.2\n")
    assert "as wslab labelled them, and so not corrections: 12" in " ".join(label(corrections="returned").notes)

    begun = label(corrections=coco_of(dict.fromkeys(PHOTOS) | {"ox/4.jpg": BOX}))
    assert "taken as not yet corrected: 11" in " ".join(begun.notes)
    assert users() == {"zebu/0.jpg": [("ox", [10, 12, 20, 6])], "ox/4.jpg": [("zebu", BOX)]}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: "absent.json", "There is no file"),
        (lambda: coco_of({"other.jpg": BOX}), "other.jpg: the photo is missing"),
        (lambda: coco_of({"ox/0.jpg": BOX}, name="yak"), "no photo is tagged 'yak'"),
        (lambda: coco_of({"ox/0.jpg": BOX}, (30, 40)), "the photo has changed"),
        (lambda: coco_of({"ox/0.jpg": [50, 0, 5, 5]}), "outside it"),
        (lambda: coco_of({"1.jpg": BOX}), "fits several photos"),
        (lambda: coco_of({"ox/1.jpg": BOX, "x/ox/1.png": BOX}), "several entries for ox/1.jpg"),
    ],
)
def test_corrections_that_cannot_apply_are_refused_before_training(given, message, label):
    with pytest.raises(wslab.UserError, match=message):
        label(corrections=given())
    assert [*Path().glob("workspace/runs/*/"), *Path().glob("out/*")] == []


def test_min_score_filters_every_export_of_label_and_predict(label):
    def counts(folder):
        forms = ("coco.json", "coco-boxes.json", "yolo", "yolo-polygons", "voc")
        return {wslab.score("all.json", f"{folder}/{form}").objects for form in forms}

    everything = label(formats="all")
    scores = sorted(
        one["score"] for one in json.loads(Path(shutil.copy("out/coco.json", "all.json")).read_text())["annotations"]
    )
    some = label(min_score=(least := scores[len(scores) // 2]))
    kept = sum(score >= least for score in scores)
    none = wslab.predict(everything.run, "photos", "other", formats="all", min_score=1, quiet=True)

    assert (counts("out"), some.objects, some.too_faint) == ({kept}, kept, len(scores) - kept)
    assert (counts("other"), none.objects, 0 < kept < len(scores)) == ({0}, 0, True)


def test_eval_gives_the_object_scores_of_predicts_files(tiny_dataset, tiny_backbone):
    for method in ("trilite", "detect"):
        recipe, settings = small_run(method, tiny_backbone, steps=2)
        run = wslab.train(recipe, str(tiny_dataset.location), settings, score=False, quiet=True).run
        wslab.predict(run, str(tiny_dataset.location), method, split="test", min_score=0, quiet=True)
        files = wslab.score(str(tiny_dataset.location), f"{method}/coco.json", split="test")
        own = wslab.evaluate(run, min_score=0, quiet=True).details["objects"]

        assert (own["objects"], own["true_objects"]) == (files.objects, 7)
        assert {name: own[name] for name in files.scores} == files.scores


@pytest.mark.slow
def test_a_round_computes_nothing_again_and_predict_goes_by_it(tiny_backbone, tmp_path, monkeypatch):
    write(tmp_path / "photos", dict(list(PHOTOS.items())[3:9]))
    settings = small_run("detect", tiny_backbone, sam="facebook/sam2.1-hiera-tiny", evidence="detail")[1]
    monkeypatch.setattr(teaching, "STEPS", 10)
    monkeypatch.setattr("wsl_models.methods.detect.model.PRESENT", 0)

    def label(**more):
        calls.clear()
        return wslab.label("photos", "out", settings, min_score=0, quiet=True, **more), Path(
            "out/coco.json"
        ).read_text()

    def scores():
        return [one.score for one in wslab.Predictor.of(first.run)("photos/zebu/1.jpg") if one.name == "zebu"]

    calls = []
    for kind, name in ((Sam, "embed"), (FrozenBackbone, "__call__")):
        real = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *given, kind=kind, real=real: calls.append(kind) or real(*given))
    first, _ = label()
    before = scores()
    label(corrections=coco_of({"zebu/0.jpg": BOX}))
    assert calls == [Sam]
    expected = label(corrections=coco_of({"ox/3.jpg": BOX}))[1]
    assert calls == [Sam]
    assert (label()[1], calls) == (expected, [])
    assert [] != scores() != before != []

    for cache in ("shortlists-1", "corrected-1"):
        for file in Path("workspace/runs", first.run, cache).rglob("*"):
            if file.is_file():
                file.write_bytes(file.read_bytes()[:-9])
    again, whole = (json.loads(text)["annotations"] for text in (label()[1], expected))
    assert [one["bbox"] for one in again] == [one["bbox"] for one in whole]

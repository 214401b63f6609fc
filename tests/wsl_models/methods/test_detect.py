"""`detect` chooses each class's evidence, and finds what the tag names."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import wslab
from data_prep.errors import UserError
from data_prep.sources.annotations.corrections import Correction, Drawn
from data_prep.storage import locate
from tests.helpers import context_for, on_ranks, small_run, small_spec, write
from wsl_models import run
from wsl_models.inference import correcting, labelling
from wsl_models.methods.detect import pipeline, teaching
from wsl_models.methods.detect.choice import choose_details
from wsl_models.methods.detect.config import DetectConfig
from wsl_models.methods.detect.detail import EDGE, Details, _region, as_probability
from wsl_models.methods.registry import find_recipe
from wsl_models.metrics.boxes import overlaps

SAM = DetectConfig().sam


def chosen(*classes, untagged=True, answer=0):
    """Each is its subject's likeness to the surroundings, how well that tells the tag, and its photos."""
    measured = [[[likeness, photos], [telling, photos * (photos >= 8)]] for likeness, telling, photos in classes]
    return choose_details(torch.tensor(measured, dtype=torch.float32), untagged)[answer].tolist()


def test_a_tag_names_the_subject_only_if_that_stands_out_and_tells_it():
    assert chosen((0.4, 0.97, 24), (0.6, 0.93, 24)) == [False, False]
    assert chosen((0.4, 0.65, 24), (0.4, 0.85, 24)) == [True, True]
    assert chosen((0.8, 0.99, 24), (0.68, 0.9, 24)) == [True, True]
    assert chosen((0.4, 0, 5), (0.45, 0, 5)) == [False, False]


def test_like_species_stay_subjects_and_are_unclear_when_no_photo_is_untagged():
    blackbirds = (0.36, 0.69, 24), (0.37, 0.57, 24)
    assert chosen(*blackbirds, untagged=False) == [False, False]
    assert chosen(*blackbirds, untagged=False, answer=1) == [True, True]
    assert chosen(*blackbirds, answer=1) == [False, False]


def test_a_few_photos_turn_no_class_and_many_turn_their_own():
    animals = [(0.45, 0.98, 24)] * 4
    assert chosen(*animals, (0.95, 0, 5)) == [False] * 5
    assert chosen(*animals, (0.45, 0.6, 24)) == [False] * 4 + [True]


def test_a_details_edge_is_at_a_half():
    assert as_probability(torch.tensor([[4, 4 * EDGE, -1]]))[0].tolist() == pytest.approx([1, 0.5, 0])


@pytest.mark.parametrize("beside", [True, False])
def test_a_region_is_taken_in_only_where_the_core_is_its_border(beside):
    units = 0.1 * torch.randn(12, 16, 20, 8, generator=torch.Generator().manual_seed(0))
    core = torch.zeros(12, 16, 20)
    units[:, 10:, :, 0] += 0.5
    units[:, 9 if beside else 2, :, :2] += 3
    core[:, 9 if beside else 2] = 1
    direction = _region(core.flatten(1), units.flatten(1, 2), [(16, 20)] * 12, torch.zeros(8), torch.eye(8))

    assert (direction[0] > 0.5, direction.any()) == (beside, beside)


def test_a_details_results_do_not_depend_on_how_many_others_there_are():
    torch.manual_seed(0)
    details, patches = Details(8, 12).requires_grad_(False), torch.randn(3, 30, 17)
    for values in (details.cores_CD, details.looks_CD, details.mean_2D):
        values.normal_()
    scores, logits = details(patches, list(range(12)))

    torch.testing.assert_close(details(patches, [2, 7]), (scores[..., [2, 7]], logits[:, [2, 7]]))
    assert not scores.median(dim=1).values.any()


def test_one_size_serves_training_and_labelling():
    def sizes(**settings):
        config = find_recipe("detect").configure(settings, 2)[0]
        return config.crop, config.test_size

    assert [sizes(), sizes(test_size=672), sizes(crop=224, test_size=336)] == [(448, 448), (672, 672), (224, 336)]


def leaf(kind, random):
    """A drawn leaf, and the box of its blemish."""
    pixels, blemish = np.full((200, 400, 3), 225, np.uint8), np.zeros((200, 400), np.uint8)
    cv2.ellipse(pixels, (200, 100), (180, 85), random.uniform(-5, 5), 0, 360, (60, random.uniform(120, 160), 50), -1)
    for x in range(60, 330, 35):
        cv2.polylines(pixels, [np.array([[x + 25, 60], [x, 100], [x + 25, 140]])], False, (110, 175, 90))
    x, y, radius = (int(random.integers(*span)) for span in ((90, 310), (70, 130), (13, 20)))
    if kind == "rust":
        cv2.circle(blemish, (x, y), radius, 1, -1)
    elif kind == "tear":
        cv2.fillPoly(blemish, [np.array([[x - radius, y + radius], [x + radius, y + radius], [x, y - radius]])], 1)
    pixels[blemish > 0] = (225, 140, 30) if kind == "rust" else (45, 25, 20)
    x, y, width, height = cv2.boundingRect(blemish)
    noisy = (pixels + random.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(noisy), [x, y, x + width, y + height]


@pytest.mark.slow
def test_the_blemish_is_boxed_and_not_the_leaf_and_a_healthy_leaf_has_nothing(tmp_path):
    random, kinds = np.random.default_rng(0), ["rust", "tear", ""] * 12
    photos, boxes = zip(*(leaf(kind, random) for kind in kinds), strict=True)
    table = "image,tags\n" + "".join(f"{at}.png,{kind}\n" for at, kind in enumerate(kinds))
    write(tmp_path / "photos", {f"{at}.png": photo for at, photo in enumerate(photos)} | {"tags.csv": table})
    result = wslab.label("photos/tags.csv", "out", test_size=280, steps=100)
    coco = json.loads((tmp_path / "out/coco.json").read_text())
    true = {image["id"]: boxes[int(image["file_name"][:-4])] for image in coco["images"]}
    top = {found["image_id"]: found["bbox"] for found in reversed(coco["annotations"])}
    ious = [overlaps(np.array([[x, y, x + w, y + h]]), np.array([true[at]]))[0] for at, (x, y, w, h) in top.items()]

    assert (result.evidence, result.doubtful_classes) == ({"rust": "detail", "tear": "detail"}, [])
    assert (len(ious), result.empty) == (24, 12)
    assert np.median(ious) > 0.85
    assert min(ious) > 0.5
    assert "Taken as details" in (tmp_path / "out/report.html").read_text()

    predict, (photo, box) = wslab.Predictor.of(result.run), leaf("tear", random)
    assert [(found.name, found.box) for found in predict(photo)] == [("tear", pytest.approx(box, abs=3))]
    assert [predict(leaf("", random)[0]) for _ in range(3)] == [[], [], []]
    assert wslab.Predictor.of(result.run, sam="none")(photo)[0].box != predict(photo)[0].box


@pytest.mark.slow
def test_a_missing_sam_is_refused_before_any_work_and_training_needs_none(version_1, tmp_path):
    recipe, settings = small_run("detect", "backbone", sam=tmp_path / "photos")

    with pytest.raises(UserError, match=r"The sam folder .* needs"):
        wslab.label("photos", "out", settings, name="a")
    assert not (tmp_path / "workspace/runs/a").exists()
    assert "miou" in wslab.train(recipe, "voc", settings, name="b").scores


@pytest.mark.parametrize("evidence", ["subject", "detail"])
@pytest.mark.slow
def test_either_evidence_can_be_forced_and_runs_in_bf16(evidence, version_1):
    result = wslab.label("photos", "out", small_run("detect", "backbone", precision="bf16", evidence=evidence)[1])
    assert (set(result.evidence.values()), result.empty) == ({evidence}, 0)


@pytest.mark.parametrize("step", ["propose", "_instances"])
@pytest.mark.slow
def test_labelling_goes_on_where_it_stopped_in_either_round(step, version_1, tmp_path, monkeypatch):
    settings, real, calls = small_run("detect", "backbone", sam=SAM)[1], getattr(pipeline, step), []

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return real(*arguments)

    wslab.label("photos", "straight", settings, name="a")
    monkeypatch.setattr(labelling, "PHOTOS_A_PART", 2)
    for module in (labelling, pipeline):
        monkeypatch.setattr(module, "core_map", map)
    monkeypatch.setattr(pipeline, step, counted)
    with pytest.raises(KeyboardInterrupt):
        wslab.label("photos", "resumed", settings, name="b")
    result = wslab.label("photos", "resumed", settings, name="b")

    assert len(calls) == 8 + 1
    assert (tmp_path / "resumed/coco.json").read_text() == (tmp_path / "straight/coco.json").read_text()
    assert [file.parent.name for file in tmp_path.glob("*/runs/b/**/*.npz")] == ["shortlists-1"] * 8
    assert wslab.Predictor.of("b").pipeline.model.usual.of(0)
    assert [doubt["cause"] for doubt in result.doubtful_classes] == ["it is on only 4 photos"] * 2
    assert "should not be trusted (2)" in (tmp_path / "resumed/report.html").read_text()


def labelled(spec, dataset, folder):
    files = run.RunFiles(locate(folder / "run"))
    labelling.train_and_label(spec, files, context_for(dataset, folder))
    teaching.STEPS, before = 2, teaching.STEPS
    this = correcting.Round(files, {9: Correction([Drawn(7, (4, 3, 20, 15), None)], [])})
    correcting.label_again(this, context_for(dataset, folder))
    teaching.STEPS, stores = before, (labelling.StoredLabels(files).photos, this.photos)
    return [[(found.label, found.box) for found in photo.objects] for store in stores for photo in store]


@pytest.mark.slow
def test_two_workers_find_the_objects_that_one_does(tiny_voc, tiny_backbone, tmp_path):
    spec = small_spec("detect", tiny_voc, tiny_backbone, sam=SAM)
    run.train(spec, run.RunFiles(locate(tmp_path / "alone/run")), context_for(tiny_voc, tmp_path / "alone"))
    shutil.copytree(tmp_path / "alone", tmp_path / "both")
    alone = labelled(spec, tiny_voc, tmp_path / "alone")
    both = on_ranks(2, tmp_path, labelled, spec, tiny_voc, tmp_path / "both")[0]
    usual = [
        run.RunFiles(locate(tmp_path / name / "run")).model.load()[0]["usual.weights_CK"] for name in ("alone", "both")
    ]

    assert (both, both[12 + 9]) == (alone, [(7, [4, 3, 20, 15])])
    assert usual[0].any()
    torch.testing.assert_close(*usual, atol=0.01, rtol=0)


@pytest.mark.slow
def test_details_give_the_same_in_onnx_whether_few_or_many(tmp_path):
    import onnxruntime

    class FewAndMany(Details):
        def forward(self, patches):
            return (*super().forward(patches, [1]), *super().forward(patches, [0, 1, 2, 3]))

    torch.manual_seed(0)
    details, patches = FewAndMany(8, 4).requires_grad_(False).eval(), torch.randn(3, 30, 17)
    details.cores_CD.normal_()
    details.looks_CD.normal_()
    torch.onnx.export(details, (patches[:2],), tmp_path / "details.onnx", dynamic_shapes=({0: "batch"},))
    onnxruntime.disable_telemetry_events()
    found = onnxruntime.InferenceSession(tmp_path / "details.onnx").run(None, {"patches": patches.numpy()})

    torch.testing.assert_close(tuple(map(torch.from_numpy, found)), details(patches), atol=1e-4, rtol=1e-4)

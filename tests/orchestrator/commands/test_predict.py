"""`predict`, `export` and the MLflow model, for every method."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from orchestrator.cli.photos import _is_setting
from orchestrator.predictor import Predictor
from tests.helpers import as_settings, picture, small_run, tracked_runs, write
from wsl_models.features.views import resized
from wsl_models.methods.registry import METHODS


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_predict_onnx_and_mlflow_agree(method, tiny_voc, tiny_backbone, tmp_path, cli, monkeypatch):
    import mlflow

    recipe, settings = small_run(method, tiny_backbone, image_size=48)
    settings = as_settings(settings)
    trained = cli("train", recipe, "--data", tiny_voc.location, "--name", "a", *settings, "--no-score", "--json")
    photos = [np.array(picture(seed, (96, 64))) for seed in range(3)]
    expected = Predictor.of("a").maps(photos)

    (size,) = Predictor.of("a").pipeline.input_sizes((96, 64))
    assert "Give that --size" in cli("export", "a", "--out", "a.onnx", "--size", 96, 64)[2]
    assert "no effect on export" in cli("export", "a", "--out", "a.onnx", "precision=bf16")[2]
    assert cli("export", "a", "--out", "a.onnx", "--size", *size)[0] == 0
    assert "exists" in cli("export", "a", "--out", "a.onnx")[2]
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession("a.onnx")
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    squares = np.stack([resized(photo, *metadata["preprocessing"]["size"]) for photo in photos])
    assert metadata["classes"] == tiny_voc.class_names
    for name, values in zip(("maps", "classes"), session.run(None, {"images": squares}), strict=True):
        np.testing.assert_allclose(values, expected[name], atol=5e-3)

    uri = f"runs:/{json.loads(trained[1])['mlflow_run']}/model"
    mlflow.set_tracking_uri(tracked_runs()[0].tracking_uri)
    monkeypatch.setattr(sys, "path", list(sys.path))  # Loading puts the model's copy of our code first.
    try:
        version = mlflow.register_model(uri, "boxes").version
        loaded = mlflow.pyfunc.load_model(f"models:/boxes/{version}", suppress_warnings=True)
    finally:
        mlflow.set_tracking_uri(None)
    np.testing.assert_array_equal(loaded.predict(photos)["maps"], expected["maps"])

    np.testing.assert_array_equal(Predictor.of("a").maps(photos[0])["maps"], Predictor.of("a").maps(photos[:1])["maps"])
    assert len(loaded.predict([photos[0], photos[1][:40, :20]])["maps"]) == 2

    write(tmp_path / "new", {"a/1.png": Image.fromarray(photos[0]), "b/2.jpg": 2, "b/bad.jpg": b""})
    assert len(Predictor.of("a").maps("new/a/1.png")["maps"]) == 1
    result = json.loads(cli("predict", "a", "new/a/1.png", "new/b", "--out", "out", "--min-score", 0, "--json")[1])
    coco = json.loads((tmp_path / "out/coco.json").read_text())
    assert ([image["file_name"] for image in coco["images"]], len(result["skipped"])) == (["a/1.png", "b/2.jpg"], 1)
    assert [f["score"] for f in coco["annotations"] if f["image_id"] == coco["images"][0]["id"]] == pytest.approx(
        [found.score for found in Predictor.of("a")(photos[0])], abs=0.01
    )
    assert (
        json.loads(cli("predict", "a", tiny_voc.location, "--split", "val", "--out", "out", "--json")[1])["photos"] == 5
    )


def test_a_setting_may_hold_a_slash_and_a_folder_an_equals_sign(tmp_path):
    write(tmp_path, {"year=2020/a.jpg": 1})
    assert [_is_setting(text) for text in ("sam=org/model", "year=2020/a.jpg", "a.jpg")] == [True, False, False]


def test_predicting_imports_neither_ray_nor_mlflow():
    code = "import sys, orchestrator.commands.predict; print({'ray', 'mlflow', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

"""What every method in the registry must do."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import wslab
from data_prep.dataset.reader import Dataset
from data_prep.errors import UserError
from data_prep.images import decode
from data_prep.storage import locate
from tests.helpers import Recorder, context_for, picture, small_run, small_spec, spec_for, trained, write
from wsl_models import run
from wsl_models.config import USES
from wsl_models.inference.tasks import SegmentationPipeline
from wsl_models.methods.registry import METHODS, all_recipes
from wsl_models.metrics.boxes import frame_boxes, overlaps
from wsl_models.runtime.distributed import WorkerGroup
from wsl_models.scoring.base import Outputs

GOLDEN = json.loads(Path(__file__).with_name("golden_curves.json").read_text())
ALONE = WorkerGroup(torch.device("cpu"))
OTHER_VALUES = {"test_size": 64, "test_scales": "1+2", "image_size": 32, "cam_scales": "2", "cam_threshold": 0.1}
OTHER_VALUES |= {"precision": "bf16", "contours": "merged", "batch_size": 1}


@pytest.fixture
def drawn(version_1):
    return Dataset(locate("workspace/datasets/voc"))


@pytest.mark.parametrize("recipe", GOLDEN)
def test_the_loss_curves_are_the_golden_ones(recipe, drawn, tmp_path):
    """In fp32, from stored images and weights. A change that is meant to move them records them again."""
    spec = spec_for(drawn, recipe.split()[0], backbone="backbone", **GOLDEN[recipe]["settings"])
    run.train(spec, run.RunFiles(locate("run")), context_for(drawn, tmp_path, recorder := Recorder()))

    assert {all_recipes()[name.split()[0]].config.method for name in GOLDEN} == set(METHODS)
    assert {name: list(curve.values()) for name, curve in recorder.curves.items() if name.startswith("loss")} == {
        name: pytest.approx(curve, rel=2e-3, abs=1e-4) for name, curve in GOLDEN[recipe]["curves"].items()
    }


@pytest.mark.parametrize("method", METHODS)
def test_a_photo_is_not_mixed_up_with_one_in_another_thread(method, tiny_voc, tiny_backbone, tmp_path):
    spec = small_spec(method, tiny_voc, tiny_backbone, steps=2)
    run.train(spec, files := run.RunFiles(locate("run")), context_for(tiny_voc, tmp_path))
    predictor, photos = wslab.Predictor(files.model), [picture(1, (40, 30)), picture(2, (30, 70))]
    alone, both_at_a_block = list(map(predictor.maps, photos)), threading.Barrier(2, timeout=30)

    def keep_in_step(module, inputs):
        if type(module).__name__ == "Block":
            both_at_a_block.wait()

    with torch.nn.modules.module.register_module_forward_pre_hook(keep_in_step), ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(predictor.maps, photos)), alone)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_resuming_ends_with_identical_weights(method, tiny_voc, tiny_backbone, tmp_path):
    spec = small_spec(method, tiny_voc, tiny_backbone, checkpoint_seconds=0, steps=7)
    straight = trained(spec, tiny_voc, tmp_path, "straight")[0]
    with pytest.raises(KeyboardInterrupt):
        trained(spec, tiny_voc, tmp_path, reporter=Recorder(interrupt_at=6))

    assert_close(trained(spec, tiny_voc, tmp_path)[0], straight, rtol=0, atol=0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_a_score_describes_what_predict_gives(method, drawn, tmp_path):
    trained(small_spec(method, drawn, "backbone"), drawn, tmp_path)
    files, split = run.RunFiles(locate("run")), drawn.split("val")
    predictor, rows = wslab.Predictor(files.model), range(len(split))
    pipeline = predictor.pipeline

    if isinstance(pipeline, SegmentationPipeline):
        run.evaluate(files, context_for(drawn, tmp_path), "val", Outputs(masks=locate("masks")))
        for row in rows:
            photo, size = predictor.open(split.image(row))
            (one,), mask = pipeline.predict(pipeline.photo_views([photo])).each(), np.zeros(size[::-1])
            for label, scores, threshold, _ in pipeline.class_maps(photo, size, one, None):
                mask[scores > threshold] = label + 1
            assert (mask == np.asarray(Image.open(f"masks/{split.name_at(row)}.png"))).mean() > 0.995
    else:
        truths, found = map(split.truth, rows), (predictor(split.image(row))[0].box for row in rows)
        best = [
            overlaps(frame_boxes([box], t.size), frame_boxes(t.boxes, t.size))[0]
            for box, t in zip(found, truths, strict=True)
        ]
        hits = run.evaluate(files, context_for(drawn, tmp_path), "val")["hits"]["largest_contour"]
        for bar in (30, 50):
            assert (
                sum(iou > bar / 100 + 0.05 for iou in best)
                <= hits[f"iou{bar}"][100]
                <= sum(iou > bar / 100 - 0.05 for iou in best)
            )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_a_setting_is_used_or_refused(method, drawn, tmp_path):
    spec = small_spec(method, drawn, "backbone", steps=20, learning_rate=3e-3)
    trained(spec, drawn, tmp_path)
    files, photo = run.RunFiles(locate("run")), np.array(decode(drawn.split("val").image(0)))

    def output(use, settings):
        if use == "eval":
            return run.evaluate(files, context_for(drawn, tmp_path), "val", settings=settings)
        pipeline = run.load_pipeline(files.model, ALONE, use, settings)
        (one,) = pipeline.predict(pipeline.photo_views([photo])).each()
        if use == "export":
            return one.maps_BKHW.tolist()
        maps = [found.scores.tolist() for found in pipeline.class_maps(photo, (56, 42), one, [0])]
        counts_patches = method in ("lost", "tokencut")  # So rounding need not move its map.
        return pipeline.batch_size, maps, counts_patches and one.logits_BC.tolist()

    usual = {use: output(use, {}) for use in USES}
    for key, first in spec.config.changeable.items():
        if key == "sam":  # It changes objects and no map, as test_label.py shows.
            continue
        change = {key: OTHER_VALUES.get(key, not getattr(spec.config, key))}
        assert output(first, change) != usual[first], key
        for use in USES[: USES.index(first)]:
            with pytest.raises(UserError, match=f"{key} has no effect on {use}"):
                output(use, change)
    with pytest.raises(UserError, match="seed has no effect on eval"):
        output("eval", {"seed": 1})
    if "batch_size" in spec.config.changeable:
        assert output("eval", {"batch_size": 1}) == usual["eval"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_label_finds_each_tag(method, version_1):
    recipe, settings = small_run(method, "backbone")
    result = wslab.label("photos", "out", settings, recipe=recipe)
    assert (result.recipe, result.photos, result.empty) == (recipe, 8, 0)


ATTENTION = {
    "recipes.py": """
from typing import Literal
from wsl_models.config import FrozenConfig
from wsl_models.methods.recipes import Recipe

class Config(FrozenConfig):
    method: Literal["attention"] = "attention"

RECIPES = {"attention": Recipe("The class token's attention as the map", Config())}
""",
    "method.py": """
import math
import torch
from attention.recipes import Config
from wsl_models.inference.prediction import Prediction
from wsl_models.inference.tasks import LocalizationPipeline
from wsl_models.methods.frozen import FrozenMethod, FrozenPipeline
from wsl_models.scoring.boxes import BOX_SCORER
from wsl_models.training.model import TrainableModel

class Model(TrainableModel):
    def __init__(self, width, classes):
        super().__init__()
        self.classifier = torch.nn.Linear(width, classes)

    def parameter_groups(self, learning_rate):
        return [{"params": list(self.parameters()), "lr": learning_rate}]

    def forward(self, batch):
        return {"loss": torch.nn.functional.cross_entropy(self.predict(batch.inputs).logits_BC, batch.tags_BC)}

    def predict(self, inputs, tags_BC=None):
        logits, grid = self.classifier(inputs[:, 0, :-1]), [math.isqrt(inputs.shape[1] - 1)] * 2
        maps = inputs[:, None, 1:, -1].unflatten(2, grid)
        return Prediction(maps, logits.softmax(1), logits, inputs[:, 0, :-1], None)

class Pipeline(FrozenPipeline, LocalizationPipeline):
    pass

class METHOD(FrozenMethod):
    config_type, pipeline_type, scorer = Config, Pipeline, BOX_SCORER

    @staticmethod
    def build(spec, precision, pretrained):
        return Model(spec.backbone.width, len(spec.classes))

    def thresholds(self, model):
        return {"map": 0.5}
""",
}


@pytest.mark.slow
def test_a_new_method_is_one_folder_and_one_line(version_1, tmp_path, monkeypatch, cli):
    monkeypatch.syspath_prepend(write(tmp_path / "code/attention", ATTENTION).parent)
    monkeypatch.setitem(METHODS, "attention", "attention")
    recipe, settings = small_run("attention", "backbone")

    assert "gt_loc" in wslab.train(recipe, "voc", settings, name="a").scores
    assert wslab.evaluate("a", test_size=64).scores["max_box_acc"] >= 0
    assert wslab.predict("a", "photos", "found").objects >= 8
    assert wslab.label("photos", "out", settings, recipe=recipe).empty == 0
    assert wslab.export("a", "a.onnx").classes == ["checked", "dotted"]
    assert "attention" in cli("recipes")[1]
    assert "gt_loc" in cli("compare", "a")[1]
    with pytest.raises(UserError, match="Choose from: gt_loc"):
        wslab.sweep(recipe, "voc", settings, name="s", metric="miou")

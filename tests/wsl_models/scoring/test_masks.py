"""Scores of masks, and what both segmentation methods must do."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import jaccard_score
from torch.testing import assert_close

from data_prep.errors import UserError
from data_prep.masks import IGNORE
from data_prep.storage import locate
from tests.helpers import (
    SMALL,
    SMALL_LTG,
    Recorder,
    context_for,
    gradients,
    on_ranks,
    packed,
    spec_for,
    trained,
    voc_files,
    write,
)
from wsl_models import run
from wsl_models.methods.segment.config import SegmentConfig
from wsl_models.methods.segment.model import Segmenter, seed_targets
from wsl_models.metrics.segmentation import MaskCounts, report_masks, similarities
from wsl_models.scoring.base import Outputs
from wsl_models.scoring.masks import probability_sums
from wsl_models.training.tagged import Tagged

RECIPES = {"ltg_voc": SMALL_LTG, "segment": SMALL | {"steps": 10, "patches": 9}}


@given(st.integers(0, 10**6), st.integers(1, 30))
def test_miou_is_scikit_learns(seed, images):
    random, counts = np.random.default_rng(seed), MaskCounts.empty(5)
    true, predicted = random.choice([0, 1, 2, IGNORE], (images, 6, 7)), random.choice([0, 1, 3], (images, 6, 7))
    for row in range(images):
        counts.count(row, true[row].astype(np.uint16), predicted[row].astype(np.uint16))
    result = report_masks(counts, "val", "abcde")
    expected = 100 * jaccard_score(true[true != IGNORE], predicted[true != IGNORE], average=None)

    assert result["miou"] == pytest.approx(expected.mean(), abs=1e-3)
    assert [row["iou"] for row in result["per_class"]] == pytest.approx([*expected, None, None], abs=1e-3)


def test_the_similarities_by_hand():
    probabilities = np.array([[[0.8, 0.4, 0.0]], [[0.2, 0.6, 1.0]]], np.float32)
    mse = (2 * 0.2**2 + 2 * 0.4**2) / 4
    expected = [1.4 / math.sqrt(1.2 * 2), (2 * 0.2 + 2 * 0.4) / 4, mse, math.sqrt(mse)]
    sums = probability_sums(torch.from_numpy(probabilities), np.array([[0, 1, IGNORE]], np.uint16))

    assert similarities(sums, 2) == pytest.approx(expected, rel=1e-5)


def test_seeds_follow_the_class_map_and_the_attention():
    model = Segmenter(SegmentConfig(attention_power=0.5), 3, 1)
    model.class_maps.weight.data[0] = torch.tensor([2.0, 2, -1])
    seeds = model.seeds(torch.eye(3)[None], torch.tensor([[16.0, 1, 16]]), Tagged.of(torch.ones(1, 1), 1))

    assert_close(seeds.flatten(), torch.tensor([1, 0.5, 0]), atol=1e-3, rtol=0)
    assert seed_targets(seeds, 0.3, 0.6)[0].tolist() == [[0, 1], [0, 0], [1, 0]]


@pytest.fixture(params=RECIPES)
def tiny(request, tiny_voc, tiny_backbone):
    def spec(dataset=tiny_voc, **settings):
        return spec_for(dataset, request.param, **RECIPES[request.param] | {"backbone": tiny_backbone} | settings)

    return spec


def scores(dataset, folder, split="val", outputs=run.NO_OUTPUTS, **settings):
    return run.evaluate(run.RunFiles(locate(folder / "run")), context_for(dataset, folder), split, outputs, settings)


def train_both(specs, dataset, folder):
    found = []
    for spec in specs:
        where = folder / spec.config.method
        found.append((gradients(spec, dataset, where), trained(spec, dataset, where)[0], scores(dataset, where)))
    return found


@pytest.mark.slow
def test_two_workers_match_one_and_stay_equal_to_each_other(tiny_voc, tiny_backbone, tmp_path):
    def specs(**ltg):
        given = RECIPES | {"ltg_voc": SMALL_LTG | ltg}
        return [
            spec_for(tiny_voc, name, **given[name] | {"backbone": tiny_backbone, "batch_size": 5}) for name in given
        ]

    first, second = on_ranks(2, tmp_path, train_both, specs(micro_batch=2), tiny_voc, tmp_path / "two")
    for together, other, alone in zip(
        first, second, train_both(specs(micro_batch=5), tiny_voc, tmp_path / "one"), strict=True
    ):
        assert_close(together[0], other[0], rtol=0, atol=0)
        assert_close(together[0], alone[0], atol=2e-4, rtol=1e-2)
        assert together[2]["images"] == alone[2]["images"] == 5
        assert together[2]["miou"] == pytest.approx(alone[2]["miou"], abs=0.5)


def weights_after_training(spec, dataset, folder):
    seen, real = [], run.fit
    run.fit = lambda state, *rest: (real(state, *rest), seen.append(state.model.state_dict()))
    trained(spec, dataset, folder)
    return seen[0]


@pytest.mark.slow
def test_the_ema_head_is_the_same_on_each_rank(tiny_voc, tiny_backbone, tmp_path):
    spec = spec_for(tiny_voc, "ltg_voc", **SMALL_LTG | {"backbone": tiny_backbone})
    first, second = on_ranks(2, tmp_path, weights_after_training, spec, tiny_voc, tmp_path)

    assert_close(first, second, rtol=0, atol=0)
    assert not first["projections.whole.weight"].equal(first["projections.local.weight"])


@pytest.mark.slow
def test_miou_ignores_the_tags(tiny, tiny_voc, tmp_path):
    trained(tiny(), tiny_voc, tmp_path)
    result = scores(tiny_voc, tmp_path)
    files = voc_files()
    files |= {f"Annotations/val{at}.xml": files[f"Annotations/val{(at + 1) % 5}.xml"] for at in range(5)}
    shuffled = scores(packed(write(tmp_path / "source", files), tmp_path / "shuffled"), tmp_path)
    assert (shuffled["miou"], shuffled["mse"]) == (result["miou"], result["mse"])
    assert shuffled["cam_miou"] != result["cam_miou"]


@pytest.mark.slow
def test_written_masks_score_the_same_from_files(tiny, tiny_voc, tmp_path, cli):
    trained(tiny(), tiny_voc, tmp_path)
    outputs = Outputs(masks=locate(tmp_path / "masks"), pseudo_labels=locate(tmp_path / "pseudo"))
    for split, images in (("val", 5), ("train", 2)):
        result = scores(tiny_voc, tmp_path, split, outputs)
        for folder, key in (("masks", "miou"), ("pseudo", "cam_miou")):
            found = json.loads(
                cli("score", "--data", tiny_voc.location, "--split", split, "--maps", folder, "--json")[1]
            )
            assert (found["images"], found["miou"]) == (images, result[key])
    assert len(list((tmp_path / "pseudo").iterdir())) == 5 + 12
    with Image.open(tmp_path / "masks/val0.png") as mask:
        assert (mask.mode, mask.size, mask.getpalette()[3:6]) == ("P", (40, 30), [128, 0, 0])

    Image.new("L", (4, 3)).save(tmp_path / "masks/val0.png")
    assert "is not 40x30" in cli("score", "--data", tiny_voc.location, "--maps", "masks")[2]
    cost = json.loads((tmp_path / "run/scores.json").read_text())["cost"]
    assert cost["parameters"] > cost["trained_parameters"] > 0 < cost["seconds_an_image"]
    assert len(list((tmp_path / "run/pictures").iterdir())) == 5


@pytest.mark.slow
def test_one_class_with_untagged_images_trains_and_other_classes_are_refused(tiny, tiny_voc, tmp_path):
    table = "image,tags\n" + "".join(f"{at}.jpg,{'cat' * (at % 2)}\n" for at in range(12))
    dataset = packed(
        write(tmp_path / "source", {f"{at}.jpg": at for at in range(12)} | {"t.csv": table}), tmp_path / "cats"
    )
    trained(tiny(dataset), dataset, tmp_path, reporter=(recorder := Recorder()))
    shutil.rmtree(tmp_path / "source")
    scores(dataset, tmp_path, "train", Outputs(pseudo_labels=locate(tmp_path / "pseudo")))

    assert all(map(math.isfinite, recorder.curves["loss_segmentation"].values()))
    for path in (tmp_path / "pseudo").iterdir():
        assert np.asarray(Image.open(path)).max() <= int(path.stem) % 2
    with pytest.raises(UserError, match="not the model's"):
        scores(tiny_voc, tmp_path)

"""The faster ways to run SAM 2 give what `transformers`' own layers do."""

import numpy as np
import pytest
import torch

from orchestrator.commands.demo import draw_scene
from wsl_models.backbone import kernels
from wsl_models.features.views import resized
from wsl_models.instances import sam
from wsl_models.methods.detect.config import DetectConfig
from wsl_models.runtime.torch_internals import has_int8

PROMPTS = np.array([[0.5, 0.5], [0.4, 0.55], [0.05, 0.1]]), np.array([[0.2, 0.2, 0.8, 0.8], [0.1, 0.3, 0.7, 0.9]])


def masks_and_qualities(precision):
    model = sam.Sam(DetectConfig().sam, torch.device("cpu"), precision)
    embedding = model.embed(resized(draw_scene("dotted", np.random.default_rng(0))[0], 224, 224))
    return [np.concatenate(each) for each in zip(*(model.decode(embedding, some) for some in PROMPTS), strict=True)]


@pytest.fixture(scope="module")
def plain():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sam, "speed_up", lambda model, precision: None)
        return masks_and_qualities("fp32")


@pytest.mark.parametrize(
    ("precision", "packed", "most"),
    [
        ("fp32", False, 1e-4),
        ("fp32", True, 1e-4),
        ("bf16", kernels.onednn_is_faster(bf16=True), 0.1),
        *[("int8", False, 0.1)] * has_int8(),
    ],
)
def test_masks_and_qualities_are_the_plain_models(precision, packed, most, plain, monkeypatch):
    monkeypatch.setattr(kernels, "onednn_is_faster", lambda bf16: packed)

    for found, true in zip(masks_and_qualities(precision), plain, strict=True):
        assert np.linalg.norm(found - true) < most * np.linalg.norm(true)

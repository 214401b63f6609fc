import dataclasses
import math
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional
from torch.testing import assert_close

from tests.helpers import ROOT, SMALL_LTG, spec_for
from wsl_models import backbone
from wsl_models.backbone.attention import class_attention
from wsl_models.inference import refine
from wsl_models.methods.ltg import labels, losses, modules
from wsl_models.methods.ltg.augment import augment
from wsl_models.methods.ltg.config import LtgConfig
from wsl_models.methods.ltg.losses import UNKNOWN
from wsl_models.methods.ltg.method import LtgMethod
from wsl_models.runtime.devices import precision_on
from wsl_models.training.batches import Batch
from wsl_models.training.state import TrainingState


@pytest.fixture
def model_for(tiny_voc, tiny_backbone):
    def build(**settings):
        spec = spec_for(tiny_voc, "ltg_voc", **SMALL_LTG | {"backbone": tiny_backbone, "precision": "fp32"} | settings)
        torch.manual_seed(0)
        model = LtgMethod.build(spec, precision_on(torch.device("cpu"), spec.config.precision), pretrained=True)
        for layer in filter(None, (model.classifier, model.auxiliary)):
            layer.reset_parameters()
        for layer in (model.linear, model.decoder[-1]):
            layer.reset_parameters()
        return model

    return build


def batch_of(step=5, tags=(7, 14), shown=40):
    images = torch.randint(256, (2, 40, 40, 4), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    images[..., 3] = 255 * (torch.arange(40) < shown)
    tags_BC = torch.zeros(2, 20).index_fill_(1, torch.tensor(tags, dtype=torch.long), 1)
    return Batch(images, tags_BC, [len(tags)] * 2, 0, step, slice(0, 2), 2)


def test_ltgs_loss_by_hand():
    whole, local = torch.tensor([[1.0, 0]]), torch.tensor([[[1.0, 0], [0.6, 0.8], [0, 1], [-1, 0]]])
    against = math.exp(0) + math.exp(-2)
    expected = -sum(math.log(math.exp(z) / (math.exp(z) + against)) for z in (2, 1.2)) / 2

    assert losses.ltg_loss(whole, local, torch.tensor([[True, True, False, False]]), 0.5).item() == pytest.approx(
        expected
    )


@pytest.mark.parametrize("positive", [True, False])
def test_ltgs_loss_is_zero_with_crops_of_one_kind(positive):
    local = torch.randn(2, 4, 8, requires_grad=True)
    loss = losses.ltg_loss(torch.randn(2, 8), local, torch.full((2, 4), positive), 0.5)
    loss.backward()

    assert (loss.item(), local.grad.abs().sum().item()) == (0, 0)


def test_the_global_head_follows_by_hand_and_takes_no_gradient():
    heads = modules.Projections(4)
    heads.whole.weight.data.fill_(1), heads.local.weight.data.fill_(3)
    heads.follow(0.9)
    whole, local = heads(torch.randn(1, 4, requires_grad=True), torch.randn(1, 2, 4))

    assert_close(heads.whole.weight, torch.full((1024, 4), 1.2))
    assert (whole.requires_grad, local.requires_grad) == (False, True)
    assert_close(local.norm(dim=-1), torch.ones(1, 2))


def test_the_attention_row_is_the_full_matrixs(tiny_backbone):
    vit, images, matrices = backbone.load(backbone.describe(tiny_backbone)), torch.randn(2, 3, 24, 40), []
    with class_attention(vit.blocks, vit.num_prefix_tokens) as rows:
        vit.forward_features(images)
    for block in vit.blocks:
        block.attn.fused_attn = False
        block.attn.attn_drop.register_forward_hook(lambda module, inputs, matrix: matrices.append(matrix))
    vit.forward_features(images)

    assert matrices[0].shape == (2, 2, 17, 17)
    assert_close(rows, [matrix[:, :, 0, 2:] for matrix in matrices])


def test_ffcam_by_hand():
    cam, stimulus, attention = (torch.tensor(v).view(1, -1, 1, 2) for v in ([1.0, -2], [3.0, 1], [0.1, 0.2, 0.3, 0.6]))

    assert_close(modules.fuse(cam, stimulus, attention).flatten(), torch.tensor([4 * 0.2, -1 * 0.4]))
    assert_close(modules.fuse(cam, None, attention).flatten(), torch.tensor([0.2, -0.8]))


@pytest.mark.parametrize("grid", [(2, 2), (5, 7), (3, 2)])
def test_csm_keeps_any_grid(grid):
    assert modules.ClassStimulus(4, 3)(torch.rand(2, 4, *grid)).shape == (2, 3, *grid)


def test_csms_loss_by_hand(model_for):
    model, batch = model_for(), batch_of(tags=[0])
    model.stimulus.classifier.weight.data.zero_(), model.stimulus.classifier.bias.data.fill_(math.log(3))

    assert model(batch)["loss_csm"].item() == pytest.approx(-(math.log(3 / 4) + 19 * math.log(1 / 4)) / 20)


def test_the_patch_contrast_by_hand():
    tokens = torch.tensor([[[2.0, 0], [-0.6, 0.8], [0, 1], [5, 5]]])
    loss = losses.patch_contrast_loss(tokens, torch.tensor([[1, 1, 0, UNKNOWN]]))

    assert loss.item() == pytest.approx(((1 - 0.6) + (0 + 0.8) / 2) / 2)


@pytest.mark.parametrize(
    ("pseudo", "expected"),
    [([0, 0, 1], -(math.log(0.8) + math.log(0.2)) / 2), ([0, 0, 0], -math.log(0.8) / 2), ([UNKNOWN] * 3, 0)],
)
def test_the_segmentation_loss_by_hand_and_with_an_empty_set(pseudo, expected):
    logits = torch.tensor([0.8, 0.2]).log().view(1, 2, 1, 1).expand(1, 2, 1, 3)

    assert losses.segmentation_loss(logits, torch.tensor([[pseudo]])).item() == pytest.approx(expected)


def test_par_equals_its_definition_pixel_by_pixel():
    random = np.random.default_rng(0)
    image, scores = random.random((3, 5, 7)), random.random((2, 5, 7))
    steps = [(d * i, d * j) for d in (1, 2, 4, 8, 12, 24) for i in (-1, 0, 1) for j in (-1, 0, 1) if (i, j) != (0, 0)]
    distances, matrix = np.hypot(*np.transpose(steps)), np.zeros((35, 35))

    def softmax(values):
        return np.exp(values) / np.exp(values).sum()

    for y, x in np.ndindex(5, 7):
        ys, xs = np.clip(np.add(steps, (y, x)), 0, (4, 6)).T
        around = image[:, ys, xs]
        unlike = (((around - image[:, y, x, None]) / (0.3 * around.std(axis=1, ddof=1, keepdims=True))) ** 2).mean(0)
        weights = softmax(-unlike) + 0.01 * softmax(-((distances / (0.3 * distances.std(ddof=1))) ** 2))
        np.add.at(matrix[7 * y + x], 7 * ys + xs, weights)

    found = refine.refine(torch.from_numpy(image), torch.from_numpy(scores), rounds=2)
    np.testing.assert_allclose(found.flatten(1), scores.reshape(2, 35) @ matrix.T @ matrix.T, rtol=1e-4)


def test_pseudo_labels_have_three_bands_and_only_tagged_classes():
    bands = torch.tensor([0.1, 0.5, 0.9]).repeat_interleave(60).expand(20, -1)
    cams, image = torch.stack([torch.ones_like(bands), bands]), bands.expand(3, -1, -1)
    refined = labels.refined_labels(image, cams, torch.tensor([1]), 0.25, 0.7)
    plain = labels.banded_labels(cams[None, 1:], torch.ones(1, 20, 180, dtype=torch.bool), 0.25, 0.7)

    assert refined[10, [0, 90, 179]].tolist() == [0, UNKNOWN, 2]
    assert plain[0, 10, [0, 90, 179]].tolist() == [0, UNKNOWN, 1]
    assert not labels.refined_labels(image, cams, torch.tensor([], dtype=torch.long), 0.25, 0.7).any()


def test_local_crops_avoid_sure_foreground_and_padding_and_are_judged_by_their_pixels():
    images = torch.arange(64.0).expand(1, 3, 64, 64)  # A pixel's value is its column.
    banded = torch.tensor([0] * 12 + [UNKNOWN] * 6 + [3] * 8 + [UNKNOWN] * 6).expand(1, 32, 32)
    valid = (torch.arange(32) < 26).expand(1, 32, 32)
    crops, positive = labels.local_crops(images, banded, valid, torch.rand(1, 1024), 64, 10)
    lefts = crops[0, :, 0, 0, 0]

    assert crops.shape == (1, 64, 3, 10, 10)
    assert lefts.max() + 5 < 36
    assert positive[0].tolist() == (lefts + 10 > 24 + 2).tolist()


@given(st.integers(0, 10**6), st.integers(1, 90), st.integers(1, 90))
def test_the_valid_region_moves_with_the_photo(seed, width, height):
    pixels = augment(
        Image.new("RGB", (width, height), "white"), LtgConfig(crop=48, local_crop=16), np.random.default_rng(seed)
    )

    assert pixels.shape == (48, 48, 4)
    assert pixels[..., 3].any()
    np.testing.assert_array_equal(pixels[..., 0] > 0, pixels[..., 3] > 0)


def test_what_lies_in_the_padding_changes_no_loss(model_for):
    model, batch, other = model_for(), batch_of(shown=24), batch_of(shown=24)
    other.inputs[:, :, 24:, :3] = 0

    assert_close(model(batch), model(other))


@pytest.mark.parametrize("switch", ["ltg", "csm", "auxiliary", "patch_contrast", "ffcam"])
def test_each_switch_takes_out_its_part(switch, model_for):
    model, batch = model_for(low_threshold=0.69), batch_of()
    weights, full = model.state_dict(), model(batch)
    smaller = model_for(low_threshold=0.69, **{switch: False})
    smaller.load_state_dict(weights, strict=False)
    found = smaller(batch)

    assert set(full) - set(found) == ({f"loss_{switch}"} if switch != "ffcam" else set())
    assert found["loss"] != full["loss"]
    expected = {"class": 1, "auxiliary": 1, "csm": 1, "ltg": 0.5, "patch_contrast": 0.2, "segmentation": 0.1}
    assert_close(full["loss"], sum(weight * full[f"loss_{name}"] for name, weight in expected.items()))


@pytest.mark.parametrize("setting", [{"local_crop": 24}, {"ema_momentum": 0.1}, {"temperature": 0.1}], ids=str)
def test_ltgs_settings_reach_its_loss(setting, model_for):
    def second_loss(**settings):
        model = model_for(low_threshold=0.69, warmup_steps=0, learning_rate=1e-3, **settings)
        state = TrainingState(model, model.config)
        model(batch_of())["loss"].backward()
        state.advance(10)
        return model(batch_of())["loss_ltg"].item()

    assert 0 < second_loss() == second_loss() != pytest.approx(second_loss(**setting), rel=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize(
    "batch", [batch_of(tags=[]), batch_of(shown=1), batch_of(step=0)], ids=["untagged", "sliver", "early"]
)
def test_every_trained_weight_gets_a_finite_gradient(batch, precision, model_for):
    model = model_for(precision=precision)
    model(batch)["loss"].backward()

    assert all(weights.grad.isfinite().all() for weights in model.parameters() if weights.requires_grad)
    assert not model.vit.pos_embed.requires_grad


def test_late_losses_start_at_their_steps(model_for):
    model = model_for(contrast_start=3, segmentation_start=2)
    late = [{"loss_ltg", "loss_segmentation"} & set(model(dataclasses.replace(batch_of(), step=s))) for s in (1, 2, 3)]

    assert late == [set(), {"loss_segmentation"}, {"loss_ltg", "loss_segmentation"}]


def test_the_rate_warms_up_and_decays(model_for):
    model = model_for(warmup_steps=1500)

    assert [model.rate_factor(step, 20_000) for step in (749, 10_000)] == pytest.approx([0.5, 0.5**0.9])
    assert [group["lr"] for group in model.parameter_groups(6e-5)] == pytest.approx([6e-5, 6e-4])


def test_cams_and_predictions_mirror_with_a_photo_of_any_shape(model_for):
    model, image = model_for(), torch.randint(256, (1, 27, 53, 3), dtype=torch.uint8)
    valid = torch.ones(1, 14, 27, dtype=torch.bool)
    cams = [model.cams(backbone.normalised(one, model.info), valid)[0] for one in (image, image.flip(2))]

    assert_close(cams[0], cams[1].flip(3), atol=1e-3, rtol=0)
    assert_close(model.predict(image)[0], model.predict(image.flip(2))[0].flip(3), atol=1e-4, rtol=0)
    assert_close(functional.adaptive_max_pool2d(cams[0], 1).amax(), torch.tensor(1.0))


def test_ffcams_root_is_the_cam_times_the_attentions_root_whatever_csms_level():
    cam, attention = torch.tensor([[[[2.0, 6, -3]]]]), torch.tensor([[[[0.04, 0.25, 0.5]]]])
    for level in (0, -5):
        fused = modules.fuse_squared(cam, torch.tensor([[[[1.0, -1, 0]]]]) + level, attention)
        assert_close(fused.sqrt().flatten(), torch.tensor([3 * 0.2, 5 * 0.5, 0]))


def test_table_8s_rows_differ_only_in_the_three_modules():
    keys = re.findall(r'"([\w/]+)="', (ROOT / "jobs/ltg_table8.py").read_text())
    assert keys == ["ltg/csm/ffcam"]

import math

import pytest
import timm
import torch
from torch.nn import functional
from torch.testing import assert_close

from data_prep.dataset.manifest import ClassEntry
from data_prep.errors import UserError
from data_prep.storage import locate
from tests.helpers import Recorder, context_for, spec_for
from wsl_models import backbone, run
from wsl_models.methods.trilite.config import TriLiteConfig
from wsl_models.methods.trilite.imagenet_head import imagenet_head
from wsl_models.methods.trilite.losses import background_loss
from wsl_models.methods.trilite.model import TriLite, convolve, pool_regions
from wsl_models.training.layers import GlobalBatchNorm, tag_loss


def test_the_parameter_count_is_the_authors():
    assert sum(weights.numel() for weights in TriLite(TriLiteConfig(), 384, 200).parameters()) == 164_374


def test_the_two_rates():
    model = TriLite(TriLiteConfig(classifier_rate_factor=50), 8, 5)
    groups = model.parameter_groups(1e-3)

    assert [(g["lr"], sum(p.numel() for p in g["params"])) for g in groups] == [(1e-3, 3 * 8 * 9 + 6), (5e-2, 2 * 45)]


@pytest.mark.parametrize("regions", [2, 3])
def test_the_matrix_product_is_conv2d(regions):
    tokens, weight = torch.randn(2, 26, 8), torch.randn(regions, 8, 3, 3)
    expected = functional.conv2d(tokens[:, 1:].mT.unflatten(2, (5, 5)), weight, padding=1)

    assert_close(convolve(tokens, weight), expected.flatten(2))


def test_the_norm_is_batch_norm():
    ours, theirs = GlobalBatchNorm(3), torch.nn.BatchNorm1d(3)
    values, weights = (5 * torch.randn(4, 3, 9) + 2).requires_grad_(), torch.randn(4, 3, 9)
    results = [
        (out := norm(values), torch.autograd.grad((out * weights).sum(), values), norm.eval()(values))
        for norm in (ours, theirs)
    ]

    assert_close(*results)


def test_pooling_and_losses_by_hand():
    tokens = torch.tensor([[[99.0], [1.0], [5.0]]])
    logits, tags = torch.tensor([[0.5, 0.3, 0.2]] * 2).log(), torch.tensor([[0.0, 1, 0], [0, 0, 0]])

    assert_close(
        pool_regions(tokens, torch.tensor([[[0.3, 0.1], [0.0, 0.0]]])),
        torch.tensor([[[2.0], [0.0]]]),
        atol=1e-4,
        rtol=0,
    )
    assert tag_loss(logits, tags).item() == pytest.approx(-math.log(0.3) / 2)
    assert background_loss(logits, tags).item() == pytest.approx(-math.log(0.7) / 2)
    assert tag_loss(logits[:1], torch.tensor([[1.0, 1, 0]])).item() == pytest.approx(-math.log(0.5 * 0.3) / 2)
    assert background_loss(torch.tensor([[99.0, 0]]), torch.tensor([[1.0, 0]])).item() == pytest.approx(-math.log(1e-7))


@pytest.mark.parametrize(("name", "normed"), [("dinov2", False), ("dino", True), ("deit", True)])
@pytest.mark.slow
def test_features_are_timms_and_both_heads_train(name, normed, tiny_dataset, tmp_path):
    info = backbone.describe(name)
    reference = timm.create_model(info.name, dynamic_img_size=True).eval()
    reference.load_state_dict(backbone.load_file(backbone._fetch(info.name, info.revision)[0]))
    images = torch.randint(256, (1, 4 * info.patch, 3 * info.patch, 3), dtype=torch.uint8)
    pixels = ((images / 255 - torch.tensor(info.mean)) / torch.tensor(info.std)).permute(0, 3, 1, 2)
    with torch.no_grad():
        patches, first = reference.forward_intermediates(pixels, 1, True, normed, output_fmt="NLC")[1][0]
    tokens = backbone.FrozenBackbone(info, torch.device("cpu"), "fp32")(images)
    assert_close(tokens[..., :-1].float(), torch.cat([first, patches], dim=1), atol=0.01, rtol=0.002)

    for head, maps in (("three", 3), ("binary", 2)):
        sides = {"crop": 4 * info.patch, "test_size": 4 * info.patch}
        spec = spec_for(tiny_dataset, backbone=name, head=head, steps=30, map_dropout=0, class_dropout=0, **sides)
        files, recorder = run.RunFiles(locate(tmp_path / head)), Recorder()
        run.train(spec, files, context_for(tiny_dataset, tmp_path, recorder))
        assert recorder.curves["loss"][30] < recorder.curves["loss"][1]
        assert len(files.model.load()[0]["head.conv.weight"]) == maps


def test_deits_own_head_is_cut_to_the_classes():
    info = backbone.describe("deit")
    head = imagenet_head(info, [ClassEntry(name="springer", id="n02102040"), ClassEntry(name="n01440764", id="0")])

    assert_close(head["weight"], backbone.load(info).head.weight[[217, 0]])
    with pytest.raises(UserError, match="classifier=linear"):
        imagenet_head(info, [ClassEntry(name="cat", id="3")])


def test_bf16_is_close_to_fp32(tiny_backbone):
    images, info = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8), backbone.describe(tiny_backbone)
    exact, quick = (backbone.FrozenBackbone(info, torch.device("cpu"), kind)(images) for kind in ("fp32", "bf16"))

    assert exact.shape == (2, 17, 33)
    assert 0 < (exact - quick).abs().max() < 0.1


def test_the_loss_that_a_gpu_compiles_is_one_graph():
    model, arguments = (
        TriLite(TriLiteConfig(alpha=1), 8, 3),
        (torch.randn(2, 17, 8), torch.eye(3)[:2], torch.rand(2, 3, 8)),
    )
    compiled = torch.compile(TriLite._losses.__wrapped__, backend="aot_eager", fullgraph=True)

    assert_close(compiled(model, *arguments), model._losses(*arguments))


@pytest.mark.parametrize("name", ["dinov9", "resnet18", "./nowhere"])
def test_other_backbones_are_refused(name):
    with pytest.raises(UserError, match="dinov2, dino, deit"):
        backbone.describe(name)

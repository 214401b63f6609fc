"""The faster ways to run a backbone give what timm's plain one does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from data_prep.errors import UserError
from orchestrator.commands.demo import CLASSES, draw_scene
from wsl_models import backbone
from wsl_models.backbone import kernels
from wsl_models.backbone.int8 import Int8Linear
from wsl_models.features.views import resized
from wsl_models.runtime.torch_internals import has_int8

CPU = torch.device("cpu")


def error(values, true):
    return float((values.float() - true.float()).norm() / true.float().norm())


@pytest.mark.parametrize("bf16", [False, True][: 1 + kernels.onednn_is_faster(bf16=True)])
def test_packed_layers_give_timms_tokens(bf16, monkeypatch):
    images = torch.randint(256, (2, 56, 56, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    info = backbone.describe("dinov2")
    monkeypatch.setattr(kernels, "onednn_is_faster", lambda bf16: True)

    assert (
        error(backbone.FrozenBackbone(info, CPU, "bf16" if bf16 else "fp32")(images), backbone.Encoder(info)(images))
        < (1e-3, 0.08)[bf16]
    )


needs_int8 = pytest.mark.skipif(not has_int8(), reason="needs an x86 CPU with AVX2")


@needs_int8
@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(1, 40), st.integers(16, 70), st.booleans(), st.booleans())
def test_an_int8_layer_is_close_for_tokens_of_any_size(seed, tokens, width, bias, gelu):
    torch.manual_seed(seed)
    linear = torch.nn.Linear(width, 48, bias).requires_grad_(False)
    inputs = torch.randn(2, tokens, width) * 10 ** torch.empty(2, tokens, 1).uniform_(-2, 3)
    inputs[0, 0], inputs[1, 0], linear.weight[0], linear.weight[1] = 0, 5, 0, 1  # The last two would overflow 16 bits.
    true = (functional.gelu if gelu else torch.clone)(linear(inputs))

    assert ((Int8Linear(linear, gelu)(inputs) - true).norm(dim=2) <= 0.04 * linear(inputs).norm(dim=2) + 1e-3).all()


@needs_int8
def test_int8_tokens_are_close_to_timms_in_any_batch():
    random, info = np.random.default_rng(0), backbone.describe("dinov2")
    images = torch.from_numpy(np.stack([resized(draw_scene(kind, random)[0], 112, 112) for kind in CLASSES]))
    quick = backbone.FrozenBackbone(info, CPU, "int8")

    assert 0.005 < error(tokens := quick(images), backbone.Encoder(info)(images)) < 0.12
    assert error(quick(images[:1]), tokens[:1]) < error(tokens, backbone.Encoder(info)(images))


@needs_int8
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(
    ("block", "mlp"), [("Block", "Mlp"), ("Block", "SwiGLU"), ("Block", "SwiGLUPacked"), ("ResPostBlock", "Mlp")]
)
def test_int8_blocks_keep_their_results_with_uneven_norms(gated, block, mlp):
    from timm import layers
    from timm.models import vision_transformer

    torch.manual_seed(0)
    each = (getattr(vision_transformer, block)(64, 2, init_values=2, mlp_layer=getattr(layers, mlp)) for _ in range(2))
    blocks = torch.nn.Sequential(*each).requires_grad_(False)
    blocks[1].attn = layers.Attention(64, 2, gated=gated).requires_grad_(False)
    blocks[1].norm1.weight.uniform_(0.1, 8)
    blocks[1].norm2.weight.uniform_(0.1, 8)
    true = blocks(tokens := torch.randn(2, 9, 64))
    kernels.speed_up_blocks(blocks, "int8")

    assert 0 < error(blocks(tokens), true) < 0.05
    assert not any(type(layer) is torch.nn.Linear for layer in blocks[1].modules())


@settings(max_examples=12)
@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_attention_as_products_is_torchs(seed, overflowing, gradient):
    queries, keys, values = torch.randn(3, 2, 3, 20, 16, generator=torch.Generator().manual_seed(seed)).bfloat16()
    if overflowing:
        queries[1, 2] = 300 * keys[1, 2]
    true = functional.scaled_dot_product_attention(queries.float(), keys.float(), values.float())
    with kernels._AttentionAsProducts():
        found = functional.scaled_dot_product_attention(queries.requires_grad_(gradient), keys, values, dropout_p=0)

    assert (error(found.detach(), true) < 0.03, found.requires_grad) == (True, gradient)


def test_threads_can_share_a_backbone(tiny_backbone):
    shared = backbone.FrozenBackbone(backbone.describe(tiny_backbone), CPU, "fp32")
    images = torch.randint(256, (64, 1, 32, 32, 3), dtype=torch.uint8)
    alone = list(map(shared, images))

    with ThreadPoolExecutor(8) as pool:
        assert_close(list(pool.map(shared, images)), alone)


def test_a_vit_whose_attention_cannot_be_seen_is_refused():
    with pytest.raises(UserError, match="plain attention"):
        backbone.skeleton("vit_small_patch16_18x2_224")

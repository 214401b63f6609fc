"""Faster ways to run the layers of `transformers`' SAM 2, with their weights and their results.

B windows, P prompts, T prompt tokens, N image tokens, H heads, D a head's width, C channels.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsl_models.backbone.kernels import speed_up_layers
from wsl_models.runtime.devices import Precision

MIN_INT8_WIDTH = 384
"""Narrower blocks add the most error."""


class _NoPositions(nn.Module):
    """In place of the encoder's position maps, which only video uses."""

    def forward(self, *_: Any) -> Tensor:
        return torch.empty(0, 0, 0, 0)


def _by_head(layer: Any, values: Tensor, dim: int = 0) -> Tensor:
    return values.unflatten(dim, (layer.num_attention_heads, -1))


def _window_attention(layer: Any, hidden_states: Tensor, **_: Any) -> Tensor:
    """The layer's own also makes the whole attention matrix, and never uses it."""
    queries, keys, values = layer.qkv(hidden_states).unflatten(3, (3, -1)).unbind(3)
    if layer.query_stride:
        queries = functional.max_pool2d(queries.contiguous().permute(0, 3, 1, 2), layer.query_stride).permute(
            0, 2, 3, 1
        )
    each_BHND = [_by_head(layer, each.flatten(1, 2), 2).transpose(1, 2) for each in (queries, keys, values)]
    attended_BHND = functional.scaled_dot_product_attention(each_BHND[0], each_BHND[1], each_BHND[2])
    return cast(Tensor, layer.proj(attended_BHND.transpose(1, 2).reshape(queries.shape)))


def _through(layer: Any, tokens: Tensor, weight: Tensor) -> Tensor:
    """Each head's part of each token, times that head's rows of a weight: P, H times T, C."""
    tokens_PTHD = _by_head(layer, tokens.flatten(0, 1), 2)
    return torch.einsum("pthd,hdc->phtc", tokens_PTHD, _by_head(layer, weight)).flatten(1, 2)


def _prompts_to_image(layer: Any, query: Tensor, key: Tensor, value: Tensor, **_: Any) -> tuple[Tensor, None]:
    """The image's projections are applied to a prompt's few tokens instead, which halves the work."""
    logits = _through(layer, layer.q_proj(query) * layer.scaling, layer.k_proj.weight) @ key.flatten(0, 1).mT
    seen_PHTC = _by_head(layer, logits.softmax(dim=2) @ value.flatten(0, 1), 1)
    seen_PTHD = torch.einsum("phtc,hdc->pthd", seen_PHTC, _by_head(layer, layer.v_proj.weight))
    return layer.o_proj(seen_PTHD.flatten(2) + layer.v_proj.bias).view(query.shape), None


def _image_to_prompts(layer: Any, query: Tensor, key: Tensor, value: Tensor, **_: Any) -> tuple[Tensor, None]:
    """Likewise. Each head's weights add up to 1, so the heads can share out the last bias."""
    keys, values = layer.k_proj(key) * layer.scaling, _through(layer, layer.v_proj(value), layer.o_proj.weight.T)
    bias, weight = _through(layer, keys, layer.q_proj.bias[:, None]), _through(layer, keys, layer.q_proj.weight)
    weights_PHTN = _by_head(layer, torch.baddbmm(bias, weight, query.flatten(0, 1).mT), 1).softmax(dim=2)
    outputs_PNC = weights_PHTN.flatten(1, 2).mT @ (values + layer.o_proj.bias / layer.num_attention_heads)
    return outputs_PNC.view(query.shape), None


def _speed_up_block(block: Any, precision: Precision) -> None:
    mlp, skips = block.mlp, [block.proj] if block.dim != block.dim_out else []
    readers = {block.layer_norm1: [block.attn.qkv, *skips], block.layer_norm2: [mlp.proj_in]}
    if gelu := block.attn.config.hidden_act == "gelu":
        mlp.activation = nn.Identity()
    own = "fp32" if precision == "int8" and block.dim < MIN_INT8_WIDTH else precision
    speed_up_layers(block, own, readers, mlp.proj_in if gelu else None)


def speed_up(model: Any, precision: Precision) -> None:
    encoder, decoder = model.vision_encoder.backbone, model.mask_decoder.transformer
    model.vision_encoder.neck.position_encoding = _NoPositions()
    encoder._get_pos_embed = functools.cache(encoder._get_pos_embed)
    kernels: list[tuple[Any, Callable[..., Any]]] = [
        *((block.attn, _window_attention) for block in encoder.blocks),
        *((block.cross_attn_token_to_image, _prompts_to_image) for block in decoder.layers),
        *((block.cross_attn_image_to_token, _image_to_prompts) for block in decoder.layers),
        (decoder.final_attn_token_to_image, _prompts_to_image),
    ]
    for layer, kernel in kernels:
        layer.forward = functools.partial(kernel, layer)
    for block in encoder.blocks if model.device.type == "cpu" else ():
        _speed_up_block(block, precision)

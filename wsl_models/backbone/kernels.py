"""Faster ways to run timm's blocks, which leave their definition alone."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from wsl_models.backbone.int8 import Int8Linear, balance
from wsl_models.runtime import torch_internals
from wsl_models.runtime.devices import Precision
from wsl_models.runtime.torch_internals import PackedLinear

FIRST_LAYERS = ("qkv", "gate", "fc1", "fc1_g", "fc1_x")
MAX_WEIGHT = 2.0**100
MAX_ATTENTION_BYTES = 28_000_000
"""Of the matrices made at once. Larger blocks would come fresh from the system each time, and miss the cache."""


def onednn_is_faster(bf16: bool) -> bool:
    """With AVX-512, oneDNN's matrix product can be over twice as fast as torch's default. With AVX2 it is slower."""
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    return not bf16 or torch_internals.onednn_has_bf16()


def _quicker_linear(linear: nn.Linear, gelu: bool, precision: Precision) -> nn.Module:
    if precision == "int8":
        return Int8Linear(linear, gelu)
    if precision != "fp16" and onednn_is_faster(precision == "bf16"):
        return PackedLinear(linear, torch.bfloat16 if precision == "bf16" else torch.float32, gelu)
    return nn.Sequential(linear, nn.GELU()) if gelu else linear


def speed_up_layers(
    block: Any, precision: Precision, readers: Mapping[nn.Module, Sequence[nn.Linear]], before_gelu: nn.Linear | None
) -> None:
    """Replace the linear layers of a frozen block's attention and MLP, on a CPU.

    `readers` gives the layers that read each norm. The one `before_gelu` then applies that itself.
    """
    for norm, linears in readers.items() if precision == "int8" else ():
        balance(norm, *linears)
    for part in (block.attn, block.mlp):
        for name, layer in list(part.named_children()):
            if type(layer) is nn.Linear:
                setattr(part, name, _quicker_linear(layer, layer is before_gelu, precision))


def speed_up_blocks(blocks: Any, precision: Precision) -> None:
    """timm's. The first is never in int8, where it would add two fifths of the error."""
    from timm.layers import LayerScale, Mlp
    from timm.models.vision_transformer import Block

    for depth, block in enumerate(blocks):
        attention, mlp, readers = block.attn, block.mlp, {}
        if type(block) is Block:  # Its norms come before these layers, and its scales after.
            for norm, part in ((block.norm1, attention), (block.norm2, mlp)):
                readers[norm] = [layer for name, layer in part.named_children() if name in FIRST_LAYERS]
            if type(block.ls1) is LayerScale:
                for last, scale in ((attention.proj, block.ls1.gamma), (mlp.fc2, block.ls2.gamma)):
                    for values in last.parameters():
                        values.data = (values.data.t() * scale).t()
                block.ls1 = block.ls2 = nn.Identity()
        if gelu := type(mlp) is Mlp and getattr(mlp.act, "approximate", None) == "none":
            mlp.act = nn.Identity()
        own = "fp32" if precision == "int8" and not depth else precision
        speed_up_layers(block, own, readers, mlp.fc1 if gelu else None)


def _attend(queries_HND: Tensor, keys_HND: Tensor, values_HND: Tensor) -> Tensor:
    """For H heads of N tokens. Centred keys give the same softmax from smaller logits, which bf16 holds better."""
    scale = queries_HND.shape[2] ** -0.5
    keys_HDN = (keys_HND - keys_HND.mean(dim=1, keepdim=True)).mT.contiguous()  # oneDNN can stall on a transpose.

    def exact(heads: Tensor | slice) -> Tensor:
        return (queries_HND[heads] * scale @ keys_HDN[heads]).softmax(dim=2) @ values_HND[heads]

    if queries_HND.requires_grad:
        return exact(slice(None))
    # A row's largest logit is now at least 0, so it needs taking off only in the rare head that overflows.
    weights_HNN = (queries_HND * (scale / math.log(2)) @ keys_HDN).exp2_()
    totals_HN1 = weights_HNN.sum(dim=2, keepdim=True)
    result_HND = (weights_HNN @ values_HND).div_(totals_HN1)
    if (overflowing := totals_HN1.amax(dim=(1, 2)) > MAX_WEIGHT).any():
        result_HND[overflowing] = exact(overflowing)
    return result_HND


class _AttentionAsProducts(TorchFunctionMode):
    """Without AMX, torch's fused CPU attention uses no bf16 instructions. Its matrix products do."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is not functional.scaled_dot_product_attention or any((options or {}).values()):
            return function(*arguments, **options or {})
        heads = max(1, MAX_ATTENTION_BYTES // (2 * arguments[0].shape[2] ** 2))
        parts = (values.bfloat16().contiguous().flatten(0, 1).split(heads) for values in arguments)
        results = list(map(_attend, *parts, strict=True))
        return (torch.cat(results) if len(results) > 1 else results[0]).unflatten(0, arguments[0].shape[:2])


def _overflowed(outputs: Tensor | tuple[Tensor | None, ...]) -> bool:
    each = [values for values in (outputs if isinstance(outputs, tuple) else (outputs,)) if values is not None]
    return not torch.stack([values.abs().amax().float() for values in each]).amax() < torch.finfo(torch.float16).max


def autocast[Outputs: Tensor | tuple[Tensor | None, ...]](
    forward: Callable[[], Outputs], device: torch.device, precision: Precision
) -> Outputs:
    """Run a pass with its matrix products and attention in 16 bits, where that is safe.

    fp16 has too little range for gradients, so it serves only passes that need none. One that overflows runs again.
    """
    if precision == "fp16" and not torch.is_grad_enabled():
        with torch.autocast(device.type, torch.float16):
            if not _overflowed(outputs := forward()):
                return outputs
    with torch.autocast(device.type, torch.bfloat16) if precision == "bf16" else contextlib.nullcontext():
        return forward()


def at_precision[Outputs: Tensor | tuple[Tensor | None, ...]](
    forward: Callable[[], Outputs], device: torch.device, precision: Precision
) -> Outputs:
    """`autocast` for a ViT, with the quickest attention."""
    bf16 = precision == "bf16"
    unfused = bf16 and device.type == "cpu" and onednn_is_faster(bf16) and not torch_internals.has_amx()
    with _AttentionAsProducts() if unfused else contextlib.nullcontext():
        return autocast(forward, device, precision)

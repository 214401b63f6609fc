"""Faster ways to run timm's blocks, which leave their definition alone."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

Function = TypeVar("Function", bound=Callable[..., Any])
ROWS_HINT = 1024


def onednn_is_faster(bf16: bool) -> bool:
    """With AVX-512, oneDNN's matrix product can be over twice as fast as torch's default. With AVX2 it is slower."""
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    return not bf16 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


class PackedLinear(nn.Module):
    """A frozen linear layer on oneDNN, with its weights laid out once, and perhaps a GELU fused to it."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype, gelu: bool) -> None:
        super().__init__()
        self.dtype, self.activation = dtype, ("gelu", (), "none") if gelu else ("none", (), "")
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().to(dtype), ROWS_HINT)
        self.bias = None if linear.bias is None else linear.bias.detach().to(dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.dtype).contiguous()
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, *self.activation)


def pack_linear_layers(blocks: nn.Module, bf16: bool) -> None:
    from timm.layers import Mlp

    for parent in list(blocks.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer) is nn.Linear:
                gelu = type(parent) is Mlp and name == "fc1" and getattr(parent.act, "approximate", None) == "none"
                setattr(parent, name, PackedLinear(layer, torch.bfloat16 if bf16 else torch.float32, gelu))
                if gelu:
                    parent.act = nn.Identity()


def compile_blocks(blocks: Iterable[Any], device: torch.device) -> None:
    """On a GPU, fuse each block's small operations. Blocks are alike, so one compilation serves them all."""
    if device.type == "cuda":
        for block in blocks:
            block.compile(dynamic=True)


def compiled_on_gpu(function: Function) -> Function:
    """Run a function of tensors through torch.compile when its first tensor is on a GPU."""
    compiled = functools.cache(lambda: torch.compile(function))

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        on_gpu = next(value for value in arguments if isinstance(value, Tensor)).is_cuda
        return (compiled() if on_gpu else function)(*arguments)

    return cast(Function, run)

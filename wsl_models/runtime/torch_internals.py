"""Every private part of torch that wslab uses. Check each before raising the cap in pyproject.toml."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

ROWS_HINT = 1024


def has_amx() -> bool:
    return torch.cpu._is_amx_tile_supported()


def cpu_has_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() or has_amx()


def onednn_has_bf16() -> bool:
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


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


def has_int8() -> bool:
    """On x86 with AVX2 or later. Elsewhere oneDNN is missing, or has no quick integer products."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def int8_product(weights_OI: Tensor, steps_O: Tensor, zero: int) -> Callable[[Tensor], Tensor]:
    """A linear layer with no bias, from unsigned bytes that count from `zero` to fp32. `steps_O` scales its rows."""
    packed = torch.ops.onednn.qlinear_prepack(weights_OI, [ROWS_HINT, weights_OI.shape[1]])
    zeros_O = torch.zeros(len(steps_O), dtype=torch.long)
    return lambda inputs: torch.ops.onednn.qlinear_pointwise(
        inputs, 1.0, zero, packed, steps_O, zeros_O, None, 1.0, 0, torch.float32, "none", [], ""
    )


@contextlib.contextmanager
def compiling(eager_on_failure: bool) -> Iterator[None]:
    """A backward pass is compiled with its forward pass, while eager mode can still take the place of both."""
    from torch._dynamo import config as dynamo
    from torch._functorch import config as functorch

    with dynamo.patch(suppress_errors=eager_on_failure), functorch.patch(force_non_lazy_backward_lowering=True):
        yield

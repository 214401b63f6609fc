"""Frozen linear layers in 8-bit integers, on a CPU. N tokens, I inputs, O outputs.

Each token and each row of weights has its own scale. So nothing is calibrated, and no image affects another's result.
"""

import numpy as np
import torch
from torch import Tensor, nn

from wsl_models.runtime.torch_internals import int8_product

WEIGHT_LEVELS = 63
"""On each side of zero. Without VNNI, products are added in pairs in 16 bits, which 8-bit weights could overflow."""


class Int8Linear(nn.Module):
    """With perhaps a GELU fused to it."""

    def __init__(self, linear: nn.Linear, gelu: bool) -> None:
        from wsl_models.backbone import int8_rows  # numba is slow to import.

        super().__init__()
        weights_OI, self.gelu, self.rows = linear.weight.detach(), gelu, int8_rows
        steps_O = weights_OI.abs().amax(dim=1).clamp(min=1e-20) / WEIGHT_LEVELS
        self.product = int8_product((weights_OI / steps_O[:, None]).round().to(torch.int8), steps_O, int8_rows.ZERO)
        self.bias_O = (torch.zeros(len(steps_O)) if linear.bias is None else linear.bias.detach()).numpy()

    def forward(self, inputs: Tensor) -> Tensor:
        inputs_NI = inputs.reshape(-1, inputs.shape[-1]).contiguous().numpy()
        levels_NI, steps_N = np.empty(inputs_NI.shape, np.uint8), np.empty(len(inputs_NI), np.float32)
        self.rows.to_levels(inputs_NI, levels_NI, steps_N)
        outputs_NO = self.product(torch.from_numpy(levels_NI))
        self.rows.finish(outputs_NO.numpy(), steps_N, self.bias_O, self.gelu)
        return outputs_NO.view(*inputs.shape[:-1], -1)


@torch.no_grad()
def balance(norm: nn.Module, *readers: nn.Linear) -> None:
    """Rescale a norm's channels, and the weights that read them, so that no channel takes up the range of either."""
    if not isinstance(norm, nn.LayerNorm) or norm.bias is None:
        return
    read_I = torch.cat([linear.weight for linear in readers]).norm(dim=0)
    factors_I = ((read_I + 1e-6) / (norm.weight.abs() + norm.bias.abs() / 2 + 1e-3)).sqrt()
    norm.weight.mul_(factors_I)
    norm.bias.mul_(factors_I)
    for linear in readers:
        linear.weight.div_(factors_I)

"""Layers whose results do not depend on how a batch is divided among workers."""

import torch
from torch import Tensor, nn

from wsl_models.runtime.distributed import global_sum


class GlobalBatchNorm(nn.BatchNorm1d):
    """BatchNorm over all workers' samples. torch's SyncBatchNorm runs only on GPUs."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        assert self.running_mean is not None
        assert self.running_var is not None
        assert self.momentum is not None
        wide_BCN = input.double()
        count = wide_BCN.new_full((self.num_features,), input.numel() // self.num_features)
        count, total, squares = global_sum(torch.stack([count, wide_BCN.sum((0, 2)), wide_BCN.square().sum((0, 2))]))
        mean = total / count
        variance = (squares / count - mean.square()).clamp(min=0)
        with torch.no_grad():
            self.running_mean.lerp_(mean.to(input.dtype), self.momentum)
            self.running_var.lerp_((variance * count / (count - 1).clamp(min=1)).to(input.dtype), self.momentum)
        scale = self.weight * (variance + self.eps).rsqrt().to(input.dtype)
        return (input - mean.to(input.dtype)[:, None]) * scale[:, None] + self.bias[:, None]


def dropout(values: Tensor, rate: float, noise: Tensor) -> Tensor:
    """Dropout by given uniform noise, which a batch draws for each sample."""
    return values * (noise >= rate) / (1 - rate)


def tag_loss(logits_BC: Tensor, tags_BC: Tensor) -> Tensor:
    """Cross-entropy, with several tags sharing the target equally."""
    target_BC = tags_BC / tags_BC.sum(dim=1, keepdim=True).clamp(min=1)
    return -(target_BC * logits_BC.log_softmax(dim=1)).sum(dim=1).mean()

"""B batch, N patches, D width."""

import torch
from torch import Tensor

from wsl_models.methods.discovery import Discoverer, DiscoveryMethod
from wsl_models.methods.lost.recipes import LostConfig


class Lost(Discoverer):
    config: LostConfig

    def foreground(self, keys_BND: Tensor) -> Tensor:
        count, products_BNN = keys_BND.shape[1], keys_BND @ keys_BND.mT
        first_N = torch.arange(count, device=keys_BND.device) / count  # Of equal degrees, so that every runtime agrees.
        degrees_BN = (products_BNN > 0).float().sum(dim=2) + first_N
        lowest_BK = degrees_BN.topk(min(self.config.candidates, count), largest=False).values
        seed_BN = (degrees_BN == lowest_BK[:, :1]).float()
        seeds_BN = (degrees_BN <= lowest_BK[:, -1:]) & ((seed_BN[:, None] @ products_BNN)[:, 0] > 0)
        inside_BN = (seeds_BN.float()[:, None] @ products_BNN)[:, 0] > 0
        return (inside_BN.float() + seed_BN) / 2


class LostMethod(DiscoveryMethod):
    config_type, model_type = LostConfig, Lost


METHOD = LostMethod

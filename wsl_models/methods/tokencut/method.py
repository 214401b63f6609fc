"""B batch, N patches, D width."""

import torch
from torch import Tensor
from torch.nn import functional

from wsl_models.features.patches import peak_to_one
from wsl_models.methods.discovery import Discoverer, DiscoveryMethod
from wsl_models.methods.tokencut.recipes import TokenCutConfig

NO_EDGE = 1e-5
SQUARINGS = 10
NEGLIGIBLE = 1e-15
"""Products of smaller numbers would be denormal, and very slow on CPUs."""


def cut_vector(edges_BNN: Tensor) -> Tensor:
    """The normalised cut's second eigenvector. Repeated squaring finds it where ONNX has no eigensolver."""
    roots_BN1 = edges_BNN.sum(dim=2, keepdim=True).sqrt()
    first_BN1, identity_NN = functional.normalize(roots_BN1, dim=1), torch.eye(len(edges_BNN[0])).to(edges_BNN)
    # The identity makes every eigenvalue positive, and the first eigenvector, which is known, is taken out.
    power_BNN = (edges_BNN / roots_BN1 / roots_BN1.mT + identity_NN) / 2 - first_BN1 * first_BN1.mT
    for _ in range(SQUARINGS):
        power_BNN = power_BNN @ power_BNN
        power_BNN = functional.hardshrink(
            power_BNN / power_BNN.amax(dim=(1, 2), keepdim=True).clamp(min=1e-30), NEGLIGIBLE
        )
    longest_B11 = power_BNN.square().sum(dim=1, keepdim=True).argmax(dim=2, keepdim=True)
    return (power_BNN.gather(2, longest_B11.expand_as(roots_BN1)) / roots_BN1)[..., 0]


class TokenCut(Discoverer):
    config: TokenCutConfig

    def foreground(self, keys_BND: Tensor) -> Tensor:
        units_BND = functional.normalize(keys_BND, dim=2)
        vector_BN = cut_vector(torch.where(units_BND @ units_BND.mT > self.config.tau, 1.0, NO_EDGE))
        vector_BN = vector_BN * vector_BN.gather(1, vector_BN.abs().argmax(dim=1, keepdim=True)).sign()
        return peak_to_one(vector_BN - vector_BN.mean(dim=1, keepdim=True))


class TokenCutMethod(DiscoveryMethod):
    config_type, model_type = TokenCutConfig, TokenCut


METHOD = TokenCutMethod

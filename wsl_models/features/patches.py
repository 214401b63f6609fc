"""Comparing an image's patch tokens with each other. B batch, N patches, D width."""

import torch
from torch import Tensor
from torch.nn import functional

AFFINITY_TEMPERATURE = 0.1


def token_sum(tokens_BND: Tensor) -> Tensor:
    """The images' mean patch tokens, added up, without the attention channel."""
    return tokens_BND[:, 1:].mean(dim=1).sum(dim=0)[:-1]


def units(tokens: Tensor, centre_D: Tensor) -> Tensor:
    """Tokens less the dataset's mean, at length 1, without their attention channel."""
    return functional.normalize(tokens[..., :-1] - centre_D, dim=-1)


def affinity(units_BND: Tensor, bf16: bool) -> Tensor:
    """For each patch, weights over the image's patches that favour those like it."""
    units_BND = units_BND.bfloat16() if bf16 else units_BND
    weights_BNN = (units_BND / AFFINITY_TEMPERATURE @ units_BND.mT).float().exp_()  # Cosines cannot overflow.
    return weights_BNN.div_(weights_BNN.sum(dim=-1, keepdim=True))


def peak_to_one(scores: Tensor) -> Tensor:
    """Positive scores over their largest along the second axis, which is the patches'."""
    scores = scores.relu()
    return scores / scores.amax(dim=1, keepdim=True).clamp(min=1e-6)


def min_max_scale(scores_BN: Tensor) -> Tensor:
    return peak_to_one(scores_BN - scores_BN.amin(dim=1, keepdim=True))


def moment_sums(units_BND: Tensor) -> Tensor:
    """Added up over the images: their mean patch as a first row, and their mean products below it."""
    flat = units_BND.flatten(0, 1)
    return torch.vstack([flat.sum(dim=0), flat.T @ flat]).double() / units_BND.shape[1]


def whitening(mean_D: Tensor, products_DD: Tensor, shrinkage: float) -> Tensor:
    """The inverse of a covariance that is shrunk towards a sphere."""
    covariance_DD = products_DD - mean_D.outer(mean_D)
    sphere_DD = torch.eye(len(mean_D), device=mean_D.device) * (covariance_DD.diagonal().mean() + 1e-9)
    return torch.linalg.inv((1 - shrinkage) * covariance_DD + shrinkage * sphere_DD)

"""A steady start for TriHead, from no labels: what tells the middle of a photo from its border."""

import math

import torch
from torch import Tensor

from wsl_models.patches import whitening
from wsl_models.training.batches import Batches

SHRINKAGE = 0.9


def centre_direction(batches: Batches) -> Tensor:
    """The mean central token minus the mean border token, whitened with heavy shrinkage."""
    moments = batches.first_mean(lambda batch: _moments(batch.inputs))
    contrast_D, mean_D, products_DD = moments[0], moments[1], moments[2:]
    return (whitening(mean_D, products_DD, SHRINKAGE) @ contrast_D).float()


def _moments(tokens_BND: Tensor) -> Tensor:
    """Summed over images: centre minus border, the mean token, and the mean outer product."""
    patches_BND = tokens_BND[:, 1:, :-1]
    side = math.isqrt(patches_BND.shape[1])
    centre_SS, border_SS = patches_BND.new_zeros(side, side), patches_BND.new_ones(side, side)
    centre_SS[side // 4 : side - side // 4, side // 4 : side - side // 4] = 1
    border_SS[1:-1, 1:-1] = 0
    contrast_N = (centre_SS / centre_SS.sum() - border_SS / border_SS.sum()).flatten()
    summed_ND, flat = patches_BND.sum(dim=0), patches_BND.flatten(0, 1)
    return torch.vstack([contrast_N @ summed_ND, summed_ND.mean(dim=0), flat.T @ flat / side**2]).double()

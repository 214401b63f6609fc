"""The few hundred photos that evidence is fitted to. B photos, N patches, D width, C classes."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_prep.storage.row_files import Rows
from wsl_models.features.inputs import in_parts
from wsl_models.features.shaped import Grid, grid_of
from wsl_models.training.batches import Batches, multi_hot

POOL_PHOTOS, POOL_PATCHES = 512, 160
UNTAGGED_SHARE = 0.25
"""The pool has at least this share of untagged photos, if there are that many. They show best what is no object."""
PHOTOS_A_READ = 16


class Photos(NamedTuple):
    tokens_BND: Tensor
    """Of patches only."""
    tags_BC: Tensor
    grids: list[Grid]


@functools.cache
def scattered(count: int) -> Tensor:
    """An order of patches. Every n-th one would lie in stripes."""
    return torch.from_numpy(np.random.default_rng(0).permutation(count))


class Sample:
    """It follows from the seed, so it is the same on every worker."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches
        self.rows = np.random.default_rng(batches.order.seed).permutation(len(batches.split))
        self.tags = batches.split.tags(self.rows)

    def read(self, rows: Rows, keep: Callable[[Tensor], Tensor]) -> Photos:
        inputs, kept, grids = self.batches.inputs, torch.empty(0), list[Grid]()
        at, tags_BT = 0, torch.from_numpy(self.batches.split.tags(rows)).to(self.batches.group.device)
        for some in in_parts(rows, PHOTOS_A_READ, lambda coming: inputs.downloads(coming, 0)):
            tokens_BND = inputs.finish(inputs.load(some, 0))
            grids += map(grid_of, tokens_BND.split(1))
            part = keep(tokens_BND[:, 1:])
            kept = kept if at else part.new_empty(len(rows), *part.shape[1:])
            kept[at : (at := at + len(some))] = part
        return Photos(kept, multi_hot(tags_BT, self.batches.classes), grids)

    def with_tag(self, label: int, most: int) -> Rows:
        return self.rows[(self.tags == label).any(axis=1)][:most]

    def pool(self) -> Photos:
        """Some patches of photos of every kind, in a random order."""
        favoured = np.flatnonzero(self.tags[:, 0] < 0)[: int(UNTAGGED_SHARE * POOL_PHOTOS)]
        others = np.setdiff1d(np.arange(len(self.rows)), favoured)[: POOL_PHOTOS - len(favoured)]
        return self.read(self.rows[np.union1d(favoured, others)], lambda tokens: some_patches(tokens, POOL_PATCHES))


def some_patches(tokens_BND: Tensor, count: int) -> Tensor:
    return tokens_BND[:, scattered(tokens_BND.shape[1])[:count]]

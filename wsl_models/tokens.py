"""A frozen backbone's tokens for any rows, read from the cache or computed live. The loop sees no difference."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from data_prep.parallel import thread_map
from data_prep.progress import Progress
from data_prep.reader import Split
from wsl_models.backbone import FrozenBackbone
from wsl_models.features import FeatureCache
from wsl_models.group import Group
from wsl_models.views import Rows, View


class Inputs(Protocol):
    """What a method is fed with. It sees images, and never a box or a mask."""

    def load(self, rows: Rows, epoch: int) -> Tensor:
        """The part that runs ahead, on loader threads."""

    def finish(self, loaded: Tensor) -> Tensor:
        """The part that runs on the device."""


class LiveTokens:
    def __init__(self, split: Split, view_for: Callable[[int], View], backbone: FrozenBackbone) -> None:
        self.split, self.view_for, self.backbone = split, view_for, backbone

    def load(self, rows: Rows, epoch: int) -> Tensor:
        return self.view_for(epoch).load(self.split, rows)

    def finish(self, loaded: Tensor) -> Tensor:
        return self.backbone(loaded).float()


class CachedTokens:
    """Epochs take the stored views in turn. Views that are `reread` stay in the device's memory, if they fit."""

    def __init__(self, caches: Sequence[FeatureCache], group: Group, progress: Progress, reread: bool) -> None:
        self.caches, self.group = caches, group
        for cache in caches:
            cache.build(group, progress)
        fits = reread and sum(cache.total_bytes for cache in caches) <= group.spare_bytes()
        self.resident = self._hold() if fits else None

    def _hold(self) -> Tensor:
        """Every view's rows, one view after another."""
        images, first = len(self.caches[0].split), self.caches[0]
        held = torch.empty(len(self.caches) * images, *first.shape, dtype=torch.uint8, device=self.group.device)
        for number, cache in enumerate(self.caches):
            parts = np.array_split(np.arange(images), math.ceil(images / cache.chunk_rows))
            for rows, stored in zip(parts, thread_map(cache.load, parts, self.group.loaders), strict=True):
                held[number * images + rows[0] :][: len(rows)] = stored
        return held

    def load(self, rows: Rows, epoch: int) -> Tensor:
        view = epoch % len(self.caches)
        if self.resident is None:
            return self.caches[view].load(rows)
        return torch.from_numpy(rows + view * len(self.caches[0].split))

    def finish(self, loaded: Tensor) -> Tensor:
        loaded = loaded.to(self.group.device, non_blocking=True)
        return self.caches[0].coding.decode(loaded if self.resident is None else self.resident.index_select(0, loaded))

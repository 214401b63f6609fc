"""A frozen backbone's tokens for any rows, read from the cache or computed live. The loop sees no difference."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from data_prep.dataset.reader import Split
from data_prep.events import Reporter
from data_prep.parallel import thread_map
from data_prep.storage.local_copy import Download, prefetched
from data_prep.storage.row_files import Rows
from wsl_models.backbone import FrozenBackbone
from wsl_models.features.cache import FeatureCache
from wsl_models.features.views import View
from wsl_models.runtime.distributed import WorkerGroup, core_map, even_parts


class Inputs(Protocol):
    """What a method is fed with. It sees images, and never a box or a mask."""

    def downloads(self, rows: Rows, epoch: int) -> list[Download]:
        """The remote files that `load` will need, and this machine lacks."""

    def load(self, rows: Rows, epoch: int) -> Tensor:
        """The part that runs ahead, on loader threads."""

    def finish(self, loaded: Tensor) -> Tensor:
        """The part that runs on the device."""


def in_parts(rows: Rows, size: int, downloads: Callable[[Rows], list[Download]]) -> Iterator[Rows]:
    """Even runs of at most `size` rows, whose files are fetched ahead."""
    parts = np.array_split(rows, math.ceil(len(rows) / size)) if len(rows) else []
    return prefetched(parts, size, lambda coming: downloads(np.concatenate(coming)))


class LiveTokens:
    def __init__(self, split: Split, view_for: Callable[[int], View], backbone: FrozenBackbone) -> None:
        self.split, self.view_for, self.backbone = split, view_for, backbone

    def downloads(self, rows: Rows, epoch: int) -> list[Download]:
        return self.split.downloads(rows)

    def load(self, rows: Rows, epoch: int) -> Tensor:
        return self.view_for(epoch).load(self.split, rows)

    def finish(self, loaded: Tensor) -> Tensor:
        if WorkerGroup(self.backbone.device).has_a_core_each(len(loaded)):
            parts = loaded.tensor_split(even_parts(len(loaded), self.backbone.images_a_call(self.view_for(0).side)))
            return torch.cat(list(core_map(self.backbone, parts))).float()
        return self.backbone(loaded).float()


class CachedTokens:
    """Epochs take the stored views in turn. Views that are `reread` stay in the device's memory, if they fit."""

    def __init__(self, caches: Sequence[FeatureCache], group: WorkerGroup, report: Reporter, reread: bool) -> None:
        self.caches, self.group, self._view = caches, group, 0
        for cache in caches:
            cache.build(group, report)
        fits = reread and sum(cache.total_bytes for cache in caches) <= group.spare_bytes()
        self.resident = self._hold() if fits else None

    def _hold(self) -> Tensor:
        """Every view's rows, one view after another."""
        images, first = len(self.caches[0].split), self.caches[0]
        held = torch.empty(len(self.caches) * images, *first.shape, dtype=torch.uint8, device=self.group.device)
        for number, cache in enumerate(self.caches):
            parts, at = in_parts(np.arange(images), cache.chunk_rows, cache.files.downloads), number * images
            for stored in thread_map(cache.load, parts, self.group.loaders):
                held[at : (at := at + len(stored))] = stored
            cache.files.close()
        return held

    def downloads(self, rows: Rows, epoch: int) -> list[Download]:
        return self.caches[epoch % len(self.caches)].files.downloads(rows) if self.resident is None else []

    def load(self, rows: Rows, epoch: int) -> Tensor:
        view = epoch % len(self.caches)
        if view != self._view:
            self.caches[self._view].files.close()
            self._view = view
        if self.resident is None:
            return self.caches[view].load(rows)
        return torch.from_numpy(rows + view * len(self.caches[0].split))

    def finish(self, loaded: Tensor) -> Tensor:
        loaded = loaded.to(self.group.device, non_blocking=True)
        stored = loaded if self.resident is None else self.resident.index_select(0, loaded)
        return self.caches[0].quantizer.decode(stored)

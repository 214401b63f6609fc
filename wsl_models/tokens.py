"""A frozen backbone's tokens for any rows, read from the cache or computed live. The loop sees no difference."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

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
    """Epochs take the stored views in turn."""

    def __init__(self, caches: Sequence[FeatureCache], group: Group, progress: Progress) -> None:
        self.caches, self.device = caches, group.device
        for number, cache in enumerate(caches, start=1):
            which = f", view {number}" if len(caches) > 1 else ""
            cache.build(group, progress, f"Features of {cache.split.name} at {cache.view.side}{which}")

    def load(self, rows: Rows, epoch: int) -> Tensor:
        return self.caches[epoch % len(self.caches)].load(rows)

    def finish(self, loaded: Tensor) -> Tensor:
        return loaded.to(self.device, non_blocking=True).float()

"""Each photo's own classes, so that work on them does not grow with the dataset's.

B batch, N patches, D width, C classes, T the most tags on a photo.
"""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional


class Tagged(NamedTuple):
    labels_BT: Tensor
    there_BT: Tensor
    """0 in the places that a photo with fewer tags leaves over."""

    @classmethod
    def of(cls, tags_BC: Tensor, most: int) -> Tagged:
        there_BC, labels_BC = tags_BC.sort(dim=1, descending=True, stable=True)
        return cls(labels_BC[:, : max(most, 1)], there_BC[:, : max(most, 1)])

    def with_background(self) -> Tagged:
        """It is label 0, and every photo has it."""
        return Tagged(functional.pad(self.labels_BT + 1, (1, 0)), functional.pad(self.there_BT, (1, 0), value=1))

    def along(self, units_BND: Tensor, directions_CD: Tensor) -> Tensor:
        """B, N, T."""
        return units_BND @ directions_CD[self.labels_BT].mT

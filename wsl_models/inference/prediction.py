"""A model's output. B batch, K maps, C classes, D width, H and W the maps' or the patches' grid."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor


class Prediction(NamedTuple):
    """For a batch or, with no first axis, for one image."""

    maps_BKHW: Tensor
    """Each spans the whole photo."""
    classes_BC: Tensor
    """Each class's probability of being there."""
    logits_BC: Tensor
    """What ranks the classes, even where none is thought to be there."""
    embedding_BD: Tensor
    """Of the whole image, for the tag audit."""
    features_BHWD: Tensor | None
    """Where given, they decide which pieces of a map are joined into one object."""
    extents_BCHW: Tensor | None = None
    """How far each class reaches, where its map may show only its core."""
    units_BHWD: Tensor | None = None
    """What a head that has learnt from corrections takes."""

    def cpu(self) -> Prediction:
        columns: list[Any] = [None if values is None else values.cpu() for values in self]
        return Prediction(*columns)

    def each(self) -> Iterator[Prediction]:
        columns: list[Any] = [[None] * len(self.maps_BKHW) if values is None else values for values in self]
        return map(Prediction, *columns, strict=True)

"""The `segment` recipe's objects."""

from torch import Tensor

from wsl_models.finder import FrozenFinder, Reading
from wsl_models.patches import units
from wsl_models.segment.config import SegmentConfig
from wsl_models.segment.model import Segmenter


class SegmentFinder(FrozenFinder[SegmentConfig, Segmenter]):
    def read(self, inputs: Tensor, tags_BC: Tensor | None) -> Reading:
        gated, ungated, present_BC = self.model.predict(inputs)
        return Reading(gated if tags_BC is None else ungated, present_BC, units(inputs[:, 1:], self.model.centre_D))

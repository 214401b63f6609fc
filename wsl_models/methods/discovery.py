"""What LOST and TokenCut share. Each finds one object from a frozen backbone's keys, and learns only its class.

B batch, N patches, D width, C classes, H and W the patch grid.
"""

from typing import Any, ClassVar

import cv2
import numpy as np
import torch
from torch import Tensor

from wsl_models.features.shaped import Grid, KeyBackbone, grid_of
from wsl_models.inference.pipeline import Photo
from wsl_models.inference.prediction import Prediction
from wsl_models.inference.tasks import LocalizationPipeline
from wsl_models.methods.frozen import LinearProbe, LinearProbeMethod, ShapedPipeline


class Discoverer(LinearProbe):
    def foreground(self, keys_BND: Tensor) -> Tensor:
        """B, N: over 0 on the foreground, and highest at the patch that the object must hold."""
        raise NotImplementedError

    def pooled(self, inputs: Tensor) -> Tensor:
        return inputs[:, 0, :-1]

    def predict(self, inputs: Tensor, tags_BC: Tensor | None = None) -> Prediction:
        return self.predict_on(inputs, grid_of(inputs), tags_BC)

    def predict_on(self, inputs: Tensor, grid: Grid, tags_BC: Tensor | None) -> Prediction:
        map_BN, logits_BC = self.foreground(inputs[:, 1 : 1 + grid[0] * grid[1], :-1]), self.logits(inputs)
        return Prediction(
            map_BN[:, None].unflatten(2, grid), logits_BC.softmax(1), logits_BC, self.pooled(inputs), None
        )


class DiscoveryPipeline(ShapedPipeline[Any, Discoverer], LocalizationPipeline[Any, Discoverer]):
    backbone_type = KeyBackbone
    maps_meaning = "Over 0 on the foreground. The object is the connected piece that holds the highest value"

    def foreground(self, photo: Photo | None, one: Prediction) -> Tensor:
        scores_HW = one.maps_BKHW[0].numpy()
        pieces_HW = cv2.connectedComponents((scores_HW > 0).view(np.uint8), connectivity=4)[1]
        return torch.from_numpy(pieces_HW == pieces_HW.flat[scores_HW.argmax()]).float()


class DiscoveryMethod(LinearProbeMethod):
    pipeline_type: ClassVar = DiscoveryPipeline

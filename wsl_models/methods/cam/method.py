"""B batch, N patches, D width, C classes."""

import math
from typing import Any

from torch import Tensor

from wsl_models.inference.prediction import Prediction
from wsl_models.inference.tasks import LocalizationPipeline
from wsl_models.methods.cam.recipes import CamConfig
from wsl_models.methods.frozen import FrozenPipeline, LinearProbe, LinearProbeMethod


class Cam(LinearProbe):
    def pooled(self, inputs: Tensor) -> Tensor:
        return inputs[:, 1:, :-1].mean(dim=1)

    def predict(self, inputs: Tensor, tags_BC: Tensor | None = None) -> Prediction:
        """The map is of the likeliest class, among the tags if they are known."""
        logits_BC, grid = self.logits(inputs), (math.isqrt(inputs.shape[1] - 1),) * 2
        label_B = (logits_BC if tags_BC is None else logits_BC + 1e4 * tags_BC).argmax(dim=1)
        map_B1N = self.classifier.weight[label_B, None] @ inputs[:, 1:, :-1].mT
        return Prediction(map_B1N.unflatten(2, grid), logits_BC.softmax(1), logits_BC, inputs[:, 0, :-1], None)


class CamPipeline(FrozenPipeline[Any, Cam], LocalizationPipeline[Any, Cam]):
    pass


class CamMethod(LinearProbeMethod):
    config_type, model_type, pipeline_type = CamConfig, Cam, CamPipeline


METHOD = CamMethod

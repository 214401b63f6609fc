"""How the `detect` recipe is set up."""

from wsl_models.methods.detect.config import DetectConfig
from wsl_models.methods.detect.model import Detector
from wsl_models.methods.detect.pipeline import DetectPipeline
from wsl_models.methods.frozen import FrozenMethod
from wsl_models.runtime.devices import Precision
from wsl_models.scoring.masks import MASK_SCORER
from wsl_models.spec import ModelSpec


class DetectMethod(FrozenMethod[DetectConfig, Detector]):
    config_type, pipeline_type, scorer = DetectConfig, DetectPipeline, MASK_SCORER
    model_type = Detector
    min_steps, min_epochs = 500, 8

    @classmethod
    def build(cls, spec: ModelSpec[DetectConfig], precision: Precision, pretrained: bool) -> Detector:
        return cls.model_type(spec.config, spec.backbone.width, len(spec.classes), precision == "bf16")


METHOD = DetectMethod

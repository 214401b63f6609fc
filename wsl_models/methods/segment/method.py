"""How the `segment` recipe is set up."""

from wsl_models.inference.tasks import SegmentationPipeline
from wsl_models.methods.frozen import FrozenMethod, FrozenPipeline
from wsl_models.methods.segment.config import SegmentConfig
from wsl_models.methods.segment.model import Segmenter
from wsl_models.runtime.devices import Precision
from wsl_models.scoring.masks import MASK_SCORER
from wsl_models.spec import ModelSpec


class SegmentPipeline(FrozenPipeline[SegmentConfig, Segmenter], SegmentationPipeline[SegmentConfig, Segmenter]):
    """Class maps from a frozen backbone's tokens."""


class SegmentMethod(FrozenMethod[SegmentConfig, Segmenter]):
    config_type, pipeline_type, scorer = SegmentConfig, SegmentPipeline, MASK_SCORER
    model_type = Segmenter
    min_steps, min_epochs = 1000, 10

    @classmethod
    def build(cls, spec: ModelSpec[SegmentConfig], precision: Precision, pretrained: bool) -> Segmenter:
        return cls.model_type(spec.config, spec.backbone.width, len(spec.classes), precision == "bf16")


METHOD = SegmentMethod

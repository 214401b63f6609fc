"""How LTG is set up."""

from data_prep.dataset.reader import Dataset, Split
from wsl_models import backbone
from wsl_models.config import in_whole_patches
from wsl_models.features.inputs import Inputs
from wsl_models.inference.tasks import SegmentationPipeline
from wsl_models.methods.base import Method
from wsl_models.methods.ltg.augment import AugmentedImages
from wsl_models.methods.ltg.config import LtgConfig
from wsl_models.methods.ltg.model import Ltg
from wsl_models.runtime.devices import Precision
from wsl_models.scoring.masks import MASK_SCORER
from wsl_models.spec import ModelSpec


class LtgPipeline(SegmentationPipeline[LtgConfig, Ltg]):
    """One photo at a time, each in its own shape, so that no padding reaches a map."""

    @property
    def side(self) -> int:
        return self.spec.config.image_size


class LtgMethod(Method[LtgConfig, Ltg]):
    config_type, pipeline_type, scorer = LtgConfig, LtgPipeline, MASK_SCORER
    model_type = Ltg

    @classmethod
    def resolve_config(
        cls, config: LtgConfig, dataset: Dataset, backbone: backbone.BackboneInfo
    ) -> tuple[LtgConfig, list[str]]:
        config, notes = super().resolve_config(config, dataset, backbone)
        side = in_whole_patches(config.local_crop, backbone.patch)
        if side != config.local_crop:
            notes.append(f"local_crop is {side}, the nearest to {config.local_crop} in {backbone.patch}-pixel patches.")
        if config.steps and config.steps <= config.segmentation_start:
            notes.append(f"The run ends before segmentation_start={config.segmentation_start}, so miou will be near 0.")
        return config.changed({"local_crop": side}), notes

    @classmethod
    def build(cls, spec: ModelSpec[LtgConfig], precision: Precision, pretrained: bool) -> Ltg:
        info = spec.backbone.model_copy(update={"final_norm": True})
        vit = backbone.load(info) if pretrained else backbone.skeleton(info.name).to_empty(device="cpu")
        return cls.model_type(spec.config, vit, info, len(spec.classes), precision)

    def training_inputs(self, split: Split) -> Inputs:
        return AugmentedImages(split, self.config, self.group.device)


METHOD = LtgMethod

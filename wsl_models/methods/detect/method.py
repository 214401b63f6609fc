"""How the `detect` recipe is set up, and how its maps become objects."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from data_prep.dataset.reader import Split
from data_prep.exports.instances import Instance
from data_prep.geometry import Size
from data_prep.images import checked_pixels
from wsl_models.features.shaped import ShapedBackbone, ShapedView
from wsl_models.features.views import Augmentation
from wsl_models.inference.pipeline import Photo, Views
from wsl_models.inference.prediction import Prediction
from wsl_models.inference.refine import resize
from wsl_models.inference.regions import bridged
from wsl_models.inference.tasks import SegmentationPipeline
from wsl_models.instances import find_instances, sam
from wsl_models.instances.evidence import PIXELS_A_PATCH, Evidence
from wsl_models.methods.detect.config import DetectConfig
from wsl_models.methods.detect.model import Detector
from wsl_models.methods.frozen import FrozenMethod, FrozenPipeline
from wsl_models.runtime.devices import Precision
from wsl_models.scoring.masks import MASK_SCORER
from wsl_models.spec import ModelSpec

CLOSE_UP_SIDE = 1024
"""Close-ups come from a photo decoded for this side, which leaves it at least twice as many pixels."""


class DetectPipeline(FrozenPipeline[DetectConfig, Detector], SegmentationPipeline[DetectConfig, Detector]):
    backbone_type = ShapedBackbone

    def __post_init__(self) -> None:
        super().__post_init__()
        self.batch_size, name = 1, self.spec.config.sam
        self.sam = sam.Sam(name, self.device, self.precision) if name else None

    @staticmethod
    def view(spec: ModelSpec, side: int, augmentation: Augmentation | None = None) -> ShapedView:
        return ShapedView(side, augmentation, patch=spec.backbone.patch)

    @classmethod
    def fetch(cls, spec: ModelSpec[DetectConfig]) -> None:
        if spec.config.sam:
            sam.fetch_folder(spec.config.sam)

    def evidence(self) -> list[str]:
        each = zip(self.model.is_detail_C.tolist(), self.model.is_unclear_C.tolist(), strict=True)
        return ["detail" if detail else "unclear" if unclear else "subject" for detail, unclear in each]

    @property
    def decoding_side(self) -> int:
        return max(self.side, CLOSE_UP_SIDE)

    def input_sizes(self, size: Size) -> list[Size]:
        return [self.view(self.spec, side).size_for(size) for side in self.sides]

    def photo_views(self, photos: Sequence[Photo]) -> Views:
        views = (self.view(self.spec, side) for side in self.sides)
        return [self.encode(torch.from_numpy(np.stack(list(map(view.patchify, photos))))) for view in views]

    def predict_traceably(self, inputs: Tensor, size: Size) -> Prediction:
        patch = self.spec.backbone.patch
        return self.model.predict_on(inputs, (size[1] // patch, size[0] // patch), None)

    def photo_for_objects(self, split: Split, row: int) -> Photo | None:
        return checked_pixels(split.image(row), self.decoding_side)

    def objects(
        self, photo: Photo | None, size: Size, one: Prediction, tags: Sequence[int] | None = None
    ) -> list[Instance]:
        if self.sam is None:
            return super().objects(photo, size, one, tags)
        assert photo is not None
        assert one.features_BHWD is not None
        height, width = (PIXELS_A_PATCH * side for side in one.maps_BKHW.shape[1:])
        each = []
        for label, scores, threshold, _ in self.class_maps(None, (width, height), one, tags):
            scores, extent = scores * np.float32(0.5 / max(threshold, 1e-9)), None
            if one.extents_BCHW is not None and label in self.model.detail_labels:
                extent = resize(one.extents_BCHW[label, None], (height, width))[0].numpy()
            else:
                scores = bridged(scores, 0.5, one.features_BHWD.numpy())
            certainty = 1 if tags else float(one.classes_BC[label])
            each.append(Evidence(label, scores, extent, certainty))
        return find_instances(self.sam, photo, size, each, one.features_BHWD)


class DetectMethod(FrozenMethod[DetectConfig, Detector]):
    config_type, pipeline_type, scorer = DetectConfig, DetectPipeline, MASK_SCORER
    min_steps, min_epochs = 500, 8

    @staticmethod
    def build(spec: ModelSpec[DetectConfig], precision: Precision, pretrained: bool) -> Detector:
        return Detector(spec.config, spec.backbone.width, len(spec.classes), precision == "bf16")


METHOD = DetectMethod

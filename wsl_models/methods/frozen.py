"""What methods on a frozen backbone share: their views of the data, cached or live."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from data_prep.dataset.manifest import Role
from data_prep.dataset.reader import Split
from data_prep.geometry import Size
from data_prep.parallel import thread_map
from data_prep.storage.row_files import Rows
from wsl_models.backbone import FrozenBackbone
from wsl_models.config import FrozenConfig
from wsl_models.context import RunContext
from wsl_models.features.cache import FeatureCache, has_room
from wsl_models.features.inputs import CachedTokens, Inputs, LiveTokens, in_parts
from wsl_models.features.shaped import ShapedBackbone, ShapedView
from wsl_models.features.views import Augmentation, View
from wsl_models.inference.pipeline import Photo, Pipeline, Views
from wsl_models.inference.prediction import Prediction
from wsl_models.methods.base import Method
from wsl_models.runtime.devices import Precision
from wsl_models.runtime.distributed import WorkerGroup
from wsl_models.scoring.boxes import BOX_SCORER
from wsl_models.spec import ModelSpec
from wsl_models.training.batches import Batch
from wsl_models.training.layers import tag_loss
from wsl_models.training.model import TrainableModel

CACHE_SEED = 2**32
"""Beyond any run's seed. Stored views are the same for every run, so that runs share them."""


class FrozenPipeline[Config: FrozenConfig, Model: TrainableModel](Pipeline[Config, Model]):
    """The model takes tokens of the whole photo, as a square."""

    backbone_type: ClassVar[type[FrozenBackbone]] = FrozenBackbone

    @staticmethod
    def view(spec: ModelSpec, side: int, augmentation: Augmentation | None = None) -> View:
        """How this method sees images, in training too."""
        return View(side, augmentation)

    def __post_init__(self) -> None:
        super().__post_init__()
        spec, self.frozen_parameters = self.spec, self.spec.backbone.parameters
        self.backbone = self.backbone_type(spec.backbone, self.device, self.precision)
        self.sides = spec.config.test_sides(spec.backbone.patch)
        self.batch_size = min(self.backbone.images_a_call(self.side), spec.config.batch_size)

    @property
    def side(self) -> int:
        return self.sides[-1]

    def input_sizes(self, size: Size) -> list[Size]:
        return [(side, side) for side in self.sides]

    def encode(self, images_BHW3: Tensor) -> Tensor:
        return self.backbone(images_BHW3).float()

    def encoder(self) -> nn.Module:
        return self.backbone_type.encoder_type(self.spec.backbone)

    def split_views(self, context: RunContext, split: Split, rows: Rows, store: bool) -> Iterator[Views]:
        streams = [self._batches(self._tokens(context, split, side, store), rows, context.group) for side in self.sides]
        return map(list, zip(*streams, strict=True))

    def _tokens(self, context: RunContext, split: Split, side: int, store: bool) -> Inputs:
        """Whole images give the same tokens either way, so these are cached only where there is room."""
        view = self.view(self.spec, side)
        cache = FeatureCache(context.features, split, view, self.backbone, self.spec.config.feature_bits)
        if store and self.spec.config.features == "cache" and context.group.from_first(lambda: has_room(cache)):
            return CachedTokens([cache], context.group, context.report, reread=False)
        return LiveTokens(split, lambda epoch: view, self.backbone)

    def _batches(self, inputs: Inputs, rows: Rows, group: WorkerGroup) -> Iterator[Tensor]:
        parts = in_parts(rows, self.batch_size, lambda coming: inputs.downloads(coming, 0))
        threads = group.loaders  # With one part ahead for each, and not two, since the parts are large and pinned.
        for loaded in thread_map(lambda part: group.staged(inputs.load(part, 0)), parts, threads, threads):
            yield inputs.finish(loaded)


class ShapedPipeline[Config: FrozenConfig, Model: TrainableModel](FrozenPipeline[Config, Model]):
    """Each photo keeps its shape. The model has `predict_on`, which is also given the grid of patches."""

    backbone_type: ClassVar[type[FrozenBackbone]] = ShapedBackbone

    def __post_init__(self) -> None:
        super().__post_init__()
        self.batch_size = 1

    @staticmethod
    def view(spec: ModelSpec, side: int, augmentation: Augmentation | None = None) -> ShapedView:
        return ShapedView(side, augmentation, patch=spec.backbone.patch)

    def input_sizes(self, size: Size) -> list[Size]:
        return [self.view(self.spec, side).size_for(size) for side in self.sides]

    def photo_views(self, photos: Sequence[Photo]) -> Views:
        views = (self.view(self.spec, side) for side in self.sides)
        return [self.encode(torch.from_numpy(np.stack(list(map(view.patchify, photos))))) for view in views]

    def predict_traceably(self, inputs: Tensor, size: Size) -> Prediction:
        patch, model = self.spec.backbone.patch, cast(Any, self.model)
        return cast(Prediction, model.predict_on(inputs, (size[1] // patch, size[0] // patch), None))


class FrozenMethod[Config: FrozenConfig, Model: TrainableModel](Method[Config, Model]):
    pipeline_type: ClassVar[type[FrozenPipeline]]

    @functools.cached_property
    def backbone(self) -> FrozenBackbone:
        return self.pipeline_type.backbone_type(self.spec.backbone, self.group.device, self.precision)

    def view(self, side: int, augmentation: Augmentation | None = None) -> View:
        return self.pipeline_type.view(self.spec, side, augmentation)

    def cache(self, split: Split, view: View) -> FeatureCache:
        return FeatureCache(self.context.features, split, view, self.backbone, self.config.feature_bits)

    def _training_caches(self, split: Split) -> list[FeatureCache]:
        augmentations = [Augmentation(self.config.resize, (CACHE_SEED, view)) for view in range(1, self.config.views)]
        return [self.cache(split, self.view(self.config.crop, augmentation)) for augmentation in (None, *augmentations)]

    def caches(self) -> list[FeatureCache]:
        return self._training_caches(self.context.split("train")) if self.config.features == "cache" else []

    def scoring_caches(self, scored: Role | None) -> list[FeatureCache]:
        dataset, sides = self.context.dataset, self.config.test_sides(self.spec.backbone.patch)
        name = scored and self.config.features == "cache" and dataset.manifest.split_with(scored)
        return [self.cache(dataset.split(name), self.view(side)) for side in sides] if name else []

    def training_inputs(self, split: Split) -> Inputs:
        config = self.config
        if config.features == "cache":
            reread = (config.steps or 0) > math.ceil(len(split) / config.batch_size)
            return CachedTokens(self._training_caches(split), self.group, self.context.report, reread)

        def view_for(epoch: int) -> View:
            return self.view(config.crop, Augmentation(config.resize, (config.seed, epoch)) if config.augment else None)

        return LiveTokens(split, view_for, self.backbone)

    def pipeline(self, model: Model, thresholds: dict[str, float], **settings: Any) -> Any:
        pipeline = super().pipeline(model, thresholds, **settings)
        pipeline.backbone = self.backbone  # Its weights may be loaded already.
        return pipeline


class LinearProbe(TrainableModel):
    """A model that learns only a linear classifier, of one vector for each image."""

    def __init__(self, config: Any, width: int, classes: int) -> None:
        super().__init__()
        self.config, self.classifier = config, nn.Linear(width, classes)
        nn.init.zeros_(self.classifier.weight)

    def pooled(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def logits(self, inputs: Tensor) -> Tensor:
        return cast(Tensor, self.classifier(self.pooled(inputs)))

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "lr": learning_rate}]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": tag_loss(self.logits(batch.inputs), batch.tags_BC)}


class LinearProbeMethod(FrozenMethod[Any, LinearProbe]):
    model_type: ClassVar[type[LinearProbe]]
    scorer = BOX_SCORER
    min_steps, min_epochs = 200, 5

    @classmethod
    def build(cls, spec: ModelSpec, precision: Precision, pretrained: bool) -> LinearProbe:
        return cls.model_type(spec.config, spec.backbone.width, len(spec.classes))

    def thresholds(self, model: LinearProbe) -> dict[str, float]:
        return {"map": 0.5}

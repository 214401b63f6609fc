"""What methods on a frozen backbone share: their views of the data, cached or live."""

import functools
import math
from collections.abc import Iterator
from typing import Any, ClassVar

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
from wsl_models.features.views import Augmentation, View
from wsl_models.inference.pipeline import Pipeline, Views
from wsl_models.methods.base import Method
from wsl_models.runtime.distributed import WorkerGroup
from wsl_models.spec import ModelSpec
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

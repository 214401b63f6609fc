"""Stages that run in this process on any device, each as a function to time. None needs Ray, MLflow or a network."""

import collections
import functools
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import plain
from benchmarks.plain_ltg import PlainLtg
from data_prep.dataset.manifest import ClassEntry
from data_prep.dataset.order import Order
from data_prep.dataset.reader import Dataset, Split
from data_prep.events import silent
from data_prep.storage import Location
from wsl_models import backbone
from wsl_models.context import RunContext
from wsl_models.features.views import View
from wsl_models.methods.ltg.augment import AugmentedImages
from wsl_models.methods.ltg.config import LtgConfig
from wsl_models.methods.ltg.model import Ltg
from wsl_models.methods.trilite.config import TriLiteConfig
from wsl_models.methods.trilite.method import TriLiteMethod
from wsl_models.runtime.devices import Precision, precision_on
from wsl_models.runtime.distributed import WorkerGroup
from wsl_models.spec import ModelSpec
from wsl_models.training.batches import Batches
from wsl_models.training.checkpoint import BackgroundSaver, Checkpoint
from wsl_models.training.loop import Schedule, fit
from wsl_models.training.model import TrainableModel
from wsl_models.training.state import TrainingState

Timed = Callable[[], object]


@dataclass(frozen=True)
class Stages:
    dataset: Dataset
    info: backbone.BackboneInfo
    folder: Location
    device: torch.device

    @functools.cached_property
    def split(self) -> Split:
        return self.dataset.split(self.dataset.name_of("train"))

    @functools.cached_property
    def plain_vit(self) -> Any:
        return backbone.load(self.info).eval().to(self.device)

    def method(self, classes: int | None = None, **settings: Any) -> TriLiteMethod:
        """With `classes`, the model has that many, though the photos show only their own."""
        manifest = self.dataset.manifest
        entries = [ClassEntry(name=str(at), id=str(at)) for at in range(classes)] if classes else manifest.classes
        asked = TriLiteConfig(quantize=True).changed(settings)
        config = TriLiteMethod.resolve_config(asked, self.dataset, self.info)[0]
        context = RunContext(self.dataset, self.folder / "features", WorkerGroup(self.device), silent)
        return TriLiteMethod(ModelSpec(config, entries, self.info, manifest.digest), context)

    def drain(self, batches: Iterable[object] = ()) -> None:
        """Go through the batches, and wait for the device to finish."""
        collections.deque(batches, maxlen=0)
        torch.zeros(1, device=self.device).item()

    def cache_building(self, method: TriLiteMethod, side: int) -> Timed:
        """From JPEG shards to a new cache on disk."""

        def build() -> None:
            method.context = replace(method.context, features=self.folder / uuid.uuid4().hex)
            method.cache(self.split, View(side)).build(method.group, silent)
            method.context.features.delete()

        return build

    def _steps(self, model: TrainableModel, config: Any, batches: Batches, steps: int) -> Timed:
        """Steps of the one training loop, from the second on, since the first also starts the model."""
        state = TrainingState(model.to(self.device), config)
        state.step, never_used = 1, BackgroundSaver(Checkpoint(self.folder), lambda: ({}, {}))

        def run() -> None:
            fit(state, batches, Schedule(state.step + steps, np.inf), never_used, silent)
            self.drain()

        return run

    def head_training(self, method: TriLiteMethod, steps: int) -> tuple[Timed, Timed]:
        """The baseline and ours, fed alike from the cache."""
        spec, order = method.spec, Order(self.split.shard_sizes, method.config.batch_size, 0)
        batches = Batches(self.split, len(spec.classes), method.training_inputs(self.split), order, method.group)
        head = plain.Head(self.info.width, len(spec.classes)).to(self.device)
        ours = self._steps(method.build(spec, method.precision, True), spec.config, batches, steps)

        def baseline() -> None:
            plain.train(head, ((batch.inputs[..., :-1], batch.tags_BC.argmax(1)) for batch in batches(range(steps))))

        return baseline, ours

    def _ltg(self, kind: type[Ltg], architecture: str, config: LtgConfig, precision: Precision) -> Ltg:
        """With random weights, which need no download and cost the same to run."""
        import timm

        torch.manual_seed(0)
        vit = timm.create_model(architecture, dynamic_img_size=True)
        info = self.info.model_copy(update={"width": vit.embed_dim, "patch": vit.patch_embed.patch_size[0]})
        model = kind(config, vit, info, len(self.dataset.class_names), precision)
        model.classifier.reset_parameters()
        return model.to(self.device)

    def ltg_cams(self, architecture: str, precision: Precision) -> Tensor:
        model = self._ltg(Ltg, architecture, LtgConfig(), precision)
        images = View(160).load(self.split, np.arange(2)).to(self.device)
        return model.cams(backbone.normalised(images, model.info), torch.ones_like(images[..., 0]).bool())[0]

    def ltg_steps(self, architecture: str, steps: int, **settings: Any) -> tuple[Timed, Timed]:
        """The baseline and ours, with every loss on."""
        config = LtgConfig().changed({"segmentation_start": 0} | settings)
        images = AugmentedImages(self.split, config, self.device)
        order = Order(self.split.shard_sizes, config.batch_size, 0)
        batches = Batches(self.split, len(self.dataset.class_names), images, order, WorkerGroup(self.device))
        slow = self._ltg(PlainLtg, architecture, config, "fp32")
        quick = self._ltg(Ltg, architecture, config, precision_on(self.device))
        return self._steps(slow, config, batches, steps), self._steps(quick, config, batches, steps)

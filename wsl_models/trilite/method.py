"""How TriLite is fed, validated and scored."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from data_prep.errors import UserError
from data_prep.images import decode
from data_prep.order import Order, share
from data_prep.parallel import thread_map
from data_prep.reader import Dataset, Split
from data_prep.storage import Location
from wsl_models.backbone import BackboneInfo
from wsl_models.features import FeatureCache, require_room
from wsl_models.method import Method
from wsl_models.metrics.counts import Counts, count_image
from wsl_models.metrics.scores import best_threshold, figures_in, report
from wsl_models.tokens import CachedTokens, Inputs, LiveTokens
from wsl_models.training.learner import Validation
from wsl_models.training.loop import Schedule
from wsl_models.trilite import pictures
from wsl_models.trilite.config import TriLiteConfig
from wsl_models.trilite.imagenet_head import IMAGENET_CLASSES, imagenet_head, imagenet_indices
from wsl_models.trilite.model import TriLite
from wsl_models.views import Augmentation, View

MIN_STEPS, MIN_EPOCHS = 600, 5
PICTURES = 8
CACHE_SEED = 2**32
"""Beyond any run's seed. Stored views are the same for every run, so that runs share them."""


class TriLiteMethod(Method[TriLiteConfig, TriLite]):
    config_type = TriLiteConfig

    @classmethod
    def settle(cls, config: TriLiteConfig, dataset: Dataset, backbone: BackboneInfo) -> tuple[TriLiteConfig, list[str]]:
        for key in ("crop", "test_size"):
            if getattr(config, key) % backbone.patch or getattr(config, key) < 2 * backbone.patch:
                raise UserError(
                    f"{key}={getattr(config, key)} must be 2 or more of the {backbone.patch}-pixel patches."
                )
        manifest, notes = dataset.manifest, []
        train = manifest.splits[dataset.name_of("train")]
        epoch = Order([train.samples], config.batch_size, config.seed).steps_per_epoch
        ends = [end for end in (config.steps, (config.epochs or 0) * epoch) if end]
        settled: dict[str, Any] = {"steps": min(ends, default=max(MIN_STEPS, MIN_EPOCHS * epoch))}
        if config.alpha is None:
            settled["alpha"] = len(manifest.classes) / 2  # The background loss starts near 1 / classes.
        if config.classifier == "pretrained" and backbone.head_classes == IMAGENET_CLASSES:
            imagenet_indices(manifest.classes)
        else:
            settled["classifier"] = "linear"
        select = manifest.split_with("select")
        if config.use_select and not (select and manifest.splits[select].annotated):
            settled["use_select"] = False
            notes.append(
                f"With no annotated select split, the run keeps its last epoch and threshold={config.threshold}."
            )
        if len(manifest.classes) == 1:
            notes.append("With one class the tags teach nothing, so the maps come from the starting weights alone.")
        return config.changed(settled), notes

    def _split(self, role: Any) -> Split:
        return self.bench.dataset.split(self.bench.dataset.name_of(role))

    def _cache(self, split: Split, view: View) -> FeatureCache:
        return FeatureCache(self.bench.features, split, view, self.backbone)

    def _training_caches(self, split: Split) -> list[FeatureCache]:
        augmentations = [Augmentation(self.config.resize, (CACHE_SEED, view)) for view in range(1, self.config.views)]
        return [self._cache(split, View(self.config.crop, augmentation)) for augmentation in (None, *augmentations)]

    def caches(self) -> list[FeatureCache]:
        if self.config.features == "live":
            return []
        select = [self._cache(self._split("select"), View(self.config.crop))] if self.config.use_select else []
        return self._training_caches(self._split("train")) + select

    def build(self, pretrained: bool) -> TriLite:
        model = TriLite(self.config, self.card.backbone.width, len(self.card.classes))
        if pretrained and self.config.classifier == "pretrained":
            model.classifier.load_state_dict(imagenet_head(self.card.backbone, self.card.classes))
        return model

    def training_inputs(self, split: Split) -> Inputs:
        config = self.config
        if config.features == "cache":
            return CachedTokens(self._training_caches(split), self.group, self.reporter.progress)

        def view_for(epoch: int) -> View:
            return View(config.crop, Augmentation(config.resize, (config.seed, epoch)) if config.augment else None)

        return LiveTokens(split, view_for, self.backbone)

    def _scoring_inputs(self, split: Split, side: int) -> Inputs:
        """Whole images give the same tokens either way, so these are cached only where there is room."""
        cache = self._cache(split, View(side))

        def fits() -> bool:
            try:
                require_room([cache])
            except UserError:
                return False
            return True

        if self.config.features == "cache" and self.group.from_first(fits):
            return CachedTokens([cache], self.group, self.reporter.progress)
        return LiveTokens(split, lambda epoch: View(side), self.backbone)

    def schedule(self, model: TriLite) -> Schedule:
        config = self.config
        assert config.steps is not None
        if not config.use_select:
            return Schedule(config.steps, config.checkpoint_seconds)
        select = self._split("select")
        inputs = self._scoring_inputs(select, config.crop)

        def validate() -> Validation:
            counts = self._count(model, select, inputs, config.crop, "Validating")
            metrics = figures_in(report(counts, select.name, config.contours, None))
            located = metrics["gt_loc_max" if counts.boxed else "pxap"]
            return Validation(metrics, {"head": located, "classifier": metrics.get("top1_cls", 0)})

        return Schedule(config.steps, config.checkpoint_seconds, validate, config.patience)

    def thresholds(self, model: TriLite) -> dict[str, float]:
        chosen = None
        if self.config.use_select:
            select, side = self._split("select"), self.config.test_size
            inputs = self._scoring_inputs(select, side)
            chosen = best_threshold(self._count(model, select, inputs, side, "Choosing the threshold"))
        return {"map": self.config.threshold if chosen is None else chosen}

    def score(
        self, model: TriLite, thresholds: dict[str, float], split: Split, pictures: Location | None
    ) -> dict[str, Any]:
        side = self.config.test_size
        inputs = self._scoring_inputs(split, side)
        if not self._knows_classes():
            self.reporter.note("The dataset's classes are not the model's, so only the class-free scores are given.")
        counts = self._count(model, split, inputs, side, f"Scoring {split.name}")
        if pictures and self.group.rank == 0:
            self._draw(model, thresholds["map"], split, inputs, pictures)
        return report(counts, split.name, self.config.contours, thresholds["map"])

    def _knows_classes(self) -> bool:
        return self.bench.dataset.class_names == [entry.name for entry in self.card.classes]

    def _predict(
        self, model: TriLite, inputs: Inputs, rows: NDArray[np.int64], side: int
    ) -> Iterator[tuple[int, NDArray[np.float32], list[int]]]:
        """Each row's maps and its five likeliest classes."""
        model.eval()
        parts = np.array_split(rows, math.ceil(len(rows) / self.backbone.images_a_call(side))) if len(rows) else []
        loaded = thread_map(lambda part: self.group.staged(inputs.load(part, 0)), parts, self.group.loaders)
        for part, tokens in zip(parts, loaded, strict=True):
            with torch.no_grad():
                maps, logits = model.predict(inputs.finish(tokens))
            ranked = logits.topk(min(5, logits.shape[1])).indices
            yield from zip(part.tolist(), maps.cpu().numpy(), ranked.tolist(), strict=True)

    def _count(self, model: TriLite, split: Split, inputs: Inputs, side: int, stage: str) -> Counts:
        rows = np.arange(len(split))[share(len(split), self.group.rank, self.group.size)]
        classify = self._knows_classes()

        def count(predicted: tuple[int, NDArray[np.float32], list[int]]) -> Counts:
            row, maps, ranked = predicted
            return count_image(row, maps[0], ranked if classify else None, split.truth(row))

        total = Counts()
        self.reporter.progress(stage, 0, len(split))
        for counts in thread_map(count, self._predict(model, inputs, rows, side), torch.get_num_threads()):
            total += counts
            self.reporter.progress(stage, total.images * len(split) // len(rows), len(split))
        return sum(self.group.gather(total), Counts())

    def _draw(self, model: TriLite, threshold: float, split: Split, inputs: Inputs, folder: Location) -> None:
        rows = np.arange(min(PICTURES, len(split)))
        for row, maps, _ in self._predict(model, inputs, rows, self.config.test_size):
            photo = decode(split.image(row), pictures.WIDTH)
            (folder / f"{split.name}-{row}.png").write(pictures.draw(photo, maps, threshold, split.truth(row)))

"""How TriLite is set up and validated."""

from typing import Any

from data_prep.dataset.manifest import Role
from data_prep.dataset.reader import Dataset
from wsl_models.backbone import BackboneInfo
from wsl_models.features.cache import FeatureCache
from wsl_models.features.views import View
from wsl_models.inference.tasks import LocalizationPipeline
from wsl_models.methods.frozen import FrozenMethod, FrozenPipeline
from wsl_models.methods.trilite.config import TriLiteConfig
from wsl_models.methods.trilite.imagenet_head import IMAGENET_CLASSES, imagenet_head, imagenet_indices
from wsl_models.methods.trilite.model import TriLite
from wsl_models.metrics.counts import Counts
from wsl_models.metrics.scores import best_threshold, figures_in, report_boxes
from wsl_models.runtime.devices import Precision
from wsl_models.scoring.boxes import BOX_SCORER, count_boxes
from wsl_models.spec import ModelSpec
from wsl_models.training.loop import Schedule
from wsl_models.training.model import Validation


class TriLitePipeline(FrozenPipeline[TriLiteConfig, TriLite], LocalizationPipeline[TriLiteConfig, TriLite]):
    map_names = ("foreground", "background", "ambiguous")
    maps_meaning = "The foreground, the background and, with three, what is ambiguous"


class TriLiteMethod(FrozenMethod[TriLiteConfig, TriLite]):
    config_type, pipeline_type, scorer = TriLiteConfig, TriLitePipeline, BOX_SCORER
    model_type = TriLite
    min_steps, min_epochs = 200, 5

    @classmethod
    def resolve_config(
        cls, config: TriLiteConfig, dataset: Dataset, backbone: BackboneInfo
    ) -> tuple[TriLiteConfig, list[str]]:
        config, notes = super().resolve_config(config, dataset, backbone)
        manifest = dataset.manifest
        resolved: dict[str, Any] = {}
        if config.alpha is None:
            resolved["alpha"] = len(manifest.classes) / 2  # The background loss starts near 1 / classes.
        if config.classifier == "pretrained" and backbone.head_classes == IMAGENET_CLASSES:
            imagenet_indices(manifest.classes)
        else:
            resolved["classifier"] = "linear"
        select = manifest.split_with("select")
        if config.use_select and not (select and manifest.splits[select].annotated):
            resolved["use_select"] = False
            notes += [f"With no annotated select split, the run keeps its last epoch and threshold={config.threshold}."]
        return config.changed(resolved), notes

    def caches(self) -> list[FeatureCache]:
        caches = super().caches()
        if caches and self.config.use_select:
            caches.append(self.cache(self.context.split("select"), View(self.config.crop)))
        return caches

    def scoring_caches(self, scored: Role | None) -> list[FeatureCache]:
        return super().scoring_caches("select" if self.config.use_select else None) + super().scoring_caches(scored)

    @classmethod
    def build(cls, spec: ModelSpec[TriLiteConfig], precision: Precision, pretrained: bool) -> TriLite:
        model = cls.model_type(spec.config, spec.backbone.width, len(spec.classes), precision == "bf16")
        if pretrained and spec.config.classifier == "pretrained":
            model.classifier.load_state_dict(imagenet_head(spec.backbone, spec.classes))
        return model

    def schedule(self, model: TriLite) -> Schedule:
        config, plain = self.config, super().schedule(model)
        if not config.use_select:
            return plain

        def validate() -> Validation:
            counts = self._count_select(model, config.crop, "Validating")
            metrics = figures_in(report_boxes(counts, "select", config.contours, None))
            located = metrics["gt_loc_max" if counts.boxed else "pxap"]
            return Validation(metrics, {"head": located, "classifier": metrics.get("top1_cls", 0)})

        return Schedule(plain.steps, plain.checkpoint_seconds, validate, config.patience)

    def thresholds(self, model: TriLite) -> dict[str, float]:
        chosen = None
        if self.config.use_select:
            chosen = best_threshold(self._count_select(model, self.config.test_size, "Choosing the threshold"))
        return {"map": self.config.threshold if chosen is None else chosen}

    def _count_select(self, model: TriLite, side: int, title: str) -> Counts:
        pipeline = self.pipeline(model, {"map": self.config.threshold}, test_size=side)
        return count_boxes(pipeline, self.context, self.context.split("select"), title)


METHOD = TriLiteMethod

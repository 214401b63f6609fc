"""What a method must supply for its model to be trained and scored."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from data_prep.dataset.manifest import Role
from data_prep.dataset.order import Order
from data_prep.dataset.reader import Dataset, Split
from wsl_models.backbone import BackboneInfo
from wsl_models.config import RunConfig
from wsl_models.context import RunContext
from wsl_models.features.cache import FeatureCache
from wsl_models.features.inputs import Inputs
from wsl_models.inference.pipeline import Pipeline
from wsl_models.runtime.compiling import compile_failure
from wsl_models.runtime.devices import Precision
from wsl_models.runtime.process import keep_freed_memory
from wsl_models.scoring.base import Scorer
from wsl_models.spec import ModelSpec
from wsl_models.training.loop import Schedule
from wsl_models.training.model import TrainableModel


class Method[Config: RunConfig, Model: TrainableModel](ABC):
    config_type: ClassVar[type[RunConfig]]
    pipeline_type: ClassVar[type[Pipeline]]
    scorer: ClassVar[Scorer]
    min_steps: ClassVar[int] = 1
    min_epochs: ClassVar[int] = 1
    """With neither `steps` nor `epochs` set, a run lasts the longer of these two."""

    def __init__(self, spec: ModelSpec[Config], context: RunContext, precision: Precision | None = None) -> None:
        """Give a `precision` to plan for other workers, whose hardware this machine may lack."""
        self.spec, self.context, self.group = spec, context, context.group
        self.config: Config = spec.config
        self.precision = precision or spec.precision_for(self.group)
        spec.check_sides()
        keep_freed_memory()
        compile_failure(self.group.device)

    @classmethod
    def resolve_config(cls, config: Config, dataset: Dataset, backbone: BackboneInfo) -> tuple[Config, list[str]]:
        """Fill in the settings that follow the data, with notes for the user."""
        samples = dataset.manifest.splits[dataset.name_of("train")].samples
        epoch = Order([samples], config.batch_size, config.seed).steps_per_epoch
        ends = [end for end in (config.steps, (config.epochs or 0) * epoch) if end]
        return config.changed({"steps": min(ends, default=max(cls.min_steps, cls.min_epochs * epoch))}), []

    def caches(self) -> list[FeatureCache]:
        """Every feature cache that training needs, not yet built."""
        return []

    def scoring_caches(self, scored: Role | None) -> list[FeatureCache]:
        """Those that the trained model will read, for its thresholds and on the `scored` split, if there is room."""
        return []

    def schedule(self, model: Model) -> Schedule:
        assert self.config.steps is not None
        return Schedule(self.config.steps, self.config.checkpoint_seconds)

    def thresholds(self, model: Model) -> dict[str, float]:
        """The trained model's own thresholds, fixed without the scored split."""
        return {}

    def pipeline(self, model: Model, thresholds: dict[str, float], **settings: Any) -> Any:
        spec = self.spec.changed_for("eval", settings)
        return self.pipeline_type(spec, model.eval(), thresholds, self.group.device, self.precision)

    @classmethod
    @abstractmethod
    def build(cls, spec: ModelSpec[Config], precision: Precision, pretrained: bool) -> Model:
        """A new model. Without `pretrained`, stored weights are about to be loaded into it."""

    @abstractmethod
    def training_inputs(self, split: Split) -> Inputs: ...

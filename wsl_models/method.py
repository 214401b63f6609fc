"""What a method must supply for its model to be trained and scored."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from data_prep.manifest import ClassEntry
from data_prep.reader import Dataset, Split
from data_prep.storage import Location
from wsl_models.backbone import BackboneInfo, FrozenBackbone, uses_bf16
from wsl_models.config import RunConfig
from wsl_models.features import FeatureCache
from wsl_models.group import Group
from wsl_models.tokens import Inputs
from wsl_models.training.learner import Learner, Reporter
from wsl_models.training.loop import Schedule

Config = TypeVar("Config", bound=RunConfig)
Model = TypeVar("Model", bound=Learner)


@dataclass(frozen=True)
class Card:
    """What a model is, apart from its weights. Every checkpoint holds one."""

    config: RunConfig
    classes: list[ClassEntry]
    backbone: BackboneInfo
    dataset_digest: str


@dataclass(frozen=True)
class Bench:
    """Where a method works."""

    dataset: Dataset
    features: Location
    group: Group
    reporter: Reporter


class Method(ABC, Generic[Config, Model]):
    config_type: ClassVar[type[RunConfig]]

    def __init__(self, card: Card, bench: Bench) -> None:
        self.card, self.bench, self.group, self.reporter = card, bench, bench.group, bench.reporter
        self.config: Config = card.config  # type: ignore[assignment]
        bf16 = self.group.from_first(lambda: uses_bf16(card.config.precision, self.group.device.type))
        self.backbone = FrozenBackbone(card.backbone, self.group.device, bf16)

    @classmethod
    @abstractmethod
    def settle(cls, config: Config, dataset: Dataset, backbone: BackboneInfo) -> tuple[Config, list[str]]:
        """Fill in the settings that follow the data, `steps` among them, with notes for the user."""

    @abstractmethod
    def caches(self) -> list[FeatureCache]:
        """Every feature cache that training needs, not yet built."""

    @abstractmethod
    def build(self, pretrained: bool) -> Model:
        """A new model. Without `pretrained`, stored weights are about to be loaded into it."""

    @abstractmethod
    def training_inputs(self, split: Split) -> Inputs: ...

    @abstractmethod
    def schedule(self, model: Model) -> Schedule: ...

    @abstractmethod
    def thresholds(self, model: Model) -> dict[str, float]:
        """The trained model's own thresholds, fixed without the scored split."""

    @abstractmethod
    def score(
        self, model: Model, thresholds: dict[str, float], split: Split, pictures: Location | None
    ) -> dict[str, Any]:
        """Score every image once, over all workers."""

"""What a model is, apart from its weights. Every run and checkpoint holds a card."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

from data_prep.errors import UserError
from data_prep.manifest import ClassEntry
from wsl_models.backbone import BackboneInfo
from wsl_models.config import RunConfig

Config = TypeVar("Config", bound=RunConfig)


@dataclass(frozen=True)
class Card(Generic[Config]):
    config: Config
    classes: list[ClassEntry]
    backbone: BackboneInfo
    dataset_digest: str

    @classmethod
    def of(cls, config_type: type[Config], facts: dict[str, Any]) -> Self:
        classes, backbone = [ClassEntry(**entry) for entry in facts["classes"]], BackboneInfo(**facts["backbone"])
        return cls(config_type.model_validate(facts["config"]), classes, backbone, facts["dataset_digest"])

    def facts(self) -> dict[str, Any]:
        return {
            "config": self.config.model_dump(mode="json"),
            "classes": [entry.model_dump() for entry in self.classes],
            "backbone": self.backbone.model_dump(mode="json"),
            "dataset_digest": self.dataset_digest,
        }

    @property
    def class_names(self) -> list[str]:
        return [entry.name for entry in self.classes]

    def check_sides(self) -> None:
        for key in self.config.sides:
            side, patch = getattr(self.config, key), self.backbone.patch
            if side % patch or side < 2 * patch:
                nearest = max(2, round(side / patch)) * patch
                raise UserError(f"{key}={side} must be 2 or more whole {patch}-pixel patches, such as {nearest}.")

    def for_scoring(self, settings: Mapping[str, Any]) -> Self:
        card, keys = replace(self, config=self.config.changed(settings)), self.config.scoring_keys
        if fixed := [key for key in settings if key not in keys]:
            raise UserError(f"{fixed[0]} was fixed by training. Scoring can change: {', '.join(keys)}.")
        card.check_sides()
        return card

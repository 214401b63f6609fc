"""What a model is, apart from its weights. Every run and checkpoint holds one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from data_prep.dataset.manifest import ClassEntry
from data_prep.errors import UserError
from wsl_models.backbone import BackboneInfo
from wsl_models.config import USES, RunConfig, Use, in_whole_patches
from wsl_models.runtime.devices import Precision, precision_on
from wsl_models.runtime.distributed import WorkerGroup


@dataclass(frozen=True)
class ModelSpec[Config: RunConfig]:
    config: Config
    classes: list[ClassEntry]
    backbone: BackboneInfo
    dataset_digest: str

    @classmethod
    def of(cls, config_type: type[Config], metadata: dict[str, Any]) -> Self:
        classes, backbone = [ClassEntry(**entry) for entry in metadata["classes"]], BackboneInfo(**metadata["backbone"])
        return cls(
            config_type.model_validate({**config_type.added, **metadata["config"]}),
            classes,
            backbone,
            metadata["dataset_digest"],
        )

    def metadata(self) -> dict[str, Any]:
        return {
            "config": self.config.model_dump(mode="json"),
            "classes": [entry.model_dump() for entry in self.classes],
            "backbone": self.backbone.model_dump(mode="json"),
            "dataset_digest": self.dataset_digest,
        }

    @property
    def class_names(self) -> list[str]:
        return [entry.name for entry in self.classes]

    def precision_for(self, group: WorkerGroup) -> Precision:
        """The first worker's, so that all share one feature cache."""
        return group.from_first(lambda: precision_on(group.device, self.config.precision, self.config.quantizes))

    def check_sides(self) -> None:
        for key in self.config.sides:
            side, patch = getattr(self.config, key), self.backbone.patch
            if side % patch or side < 2 * patch:
                nearest = in_whole_patches(side, patch)
                raise UserError(f"{key}={side} must be 2 or more whole {patch}-pixel patches, such as {nearest}.")

    def changed_for(self, use: Use, settings: Mapping[str, Any]) -> Self:
        """A setting that would have no effect there is refused."""
        spec = replace(self, config=self.config.changed(settings))
        keys = [key for key, first in self.config.changeable.items() if USES.index(first) <= USES.index(use)]
        if idle := [key for key in settings if key not in keys]:
            raise UserError(f"{idle[0]} has no effect on {use}, which can change: {', '.join(keys)}.")
        spec.check_sides()
        return spec

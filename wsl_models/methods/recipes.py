"""Recipes: named configs. The paper recipes hold the published values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from data_prep.dataset.manifest import Role
from wsl_models.config import RunConfig

if TYPE_CHECKING:
    from data_prep.dataset.reader import Dataset


@dataclass(frozen=True)
class Recipe:
    summary: str
    config: RunConfig
    paper_classes: int | None = None
    reported: Mapping[str, float] = field(default_factory=dict)
    """The paper's figures, on the whole benchmark."""
    paper_images: tuple[int, int] | None = None
    """How many the paper trains on, and scores."""
    labels: bool = False
    """Whether it is `label`'s default."""

    def configure(self, settings: Mapping[str, Any], classes: int) -> tuple[RunConfig, list[str]]:
        """The config for a dataset, with notes for the user."""
        return self.config.changed(settings), []

    @property
    def former(self) -> dict[str, Any]:
        """The defaults of stored runs that lack the config's `added` keys."""
        return dict(self.config.added)

    def differences(self, dataset: Dataset) -> list[str]:
        """Notes on why a dataset's scores cannot be set beside the paper's."""
        if not self.paper_images:
            return []
        manifest, found = dataset.manifest, []
        if len(manifest.classes) != self.paper_classes:
            found.append(f"{len(manifest.classes):,} classes (the paper has {self.paper_classes:,})")
        roles: tuple[tuple[Role, str], ...] = (("train", "training"), ("score", "scored"))
        for (role, word), expected in zip(roles, self.paper_images, strict=True):
            name = manifest.split_with(role)
            if (count := manifest.splits[name].samples if name else 0) != expected:
                untagged = dataset.split(name).untagged() if name else 0
                cause = f", as it leaves out the {untagged:,} with no object" * (count - untagged == expected)
                found.append(f"{count:,} {word} images (the paper has {expected:,}{cause})")
        notes = [f"The dataset is not the size of the paper's. It has {', '.join(found)}."] if found else []
        if (name := manifest.split_with("score")) and not manifest.splits[name].annotated:
            notes.append(f"The scored split, {name}, has no boxes or masks, so the paper's scores cannot be computed.")
        return notes


class SmallCropRecipe(Recipe):
    """Its `crop` is for whole images on its own backbone. The method's default suits `resize` and other patch sizes."""

    @property
    def former(self) -> dict[str, Any]:
        fields = type(self.config).model_fields
        return super().former | {key: fields[key].default for key in ("crop", "patches") if key in fields}

    def configure(self, settings: Mapping[str, Any], classes: int) -> tuple[RunConfig, list[str]]:
        if "crop" in settings or not (typed := sorted({"backbone", "features", "resize", "views"} & settings.keys())):
            return self.config.changed(settings), []
        crop = self.former["crop"]
        return self.config.changed({"crop": crop, **settings}), [f"crop is {crop}, since {typed[0]} is set."]

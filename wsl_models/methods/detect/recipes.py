"""Our recipe for separate objects, which `label` takes by default."""

from collections.abc import Mapping
from typing import Any

from wsl_models.config import RunConfig
from wsl_models.methods.detect.config import DetectConfig
from wsl_models.methods.recipes import Recipe


class OneSizeRecipe(Recipe):
    """Training and labelling share their features, unless the user sets two sizes."""

    def configure(self, settings: Mapping[str, Any], classes: int) -> tuple[RunConfig, list[str]]:
        side = settings.get("test_size", settings.get("crop"))
        return self.config.changed({"crop": side, "test_size": side, **settings} if side else settings), []


SUMMARY = "Separate objects in any kind of photo, from tags alone, with edges from SAM 2"
RECIPES = {"detect": OneSizeRecipe(SUMMARY, DetectConfig(), labels=True)}

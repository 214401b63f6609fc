"""LOST's settings."""

from typing import ClassVar

from pydantic import Field

from wsl_models.config import LinearProbeConfig
from wsl_models.methods.recipes import Recipe


class LostConfig(LinearProbeConfig):
    changeable: ClassVar = {"test_size": "export", "precision": "predict"}

    method: str = "lost"
    candidates: int = Field(default=100, ge=1, description="Patches of the lowest degree that may join the seed")


RECIPES = {"lost": Recipe("A baseline for boxes: LOST, with a linear classifier", LostConfig())}

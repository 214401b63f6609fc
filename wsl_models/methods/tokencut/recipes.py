"""TokenCut's settings."""

from typing import ClassVar

from pydantic import Field

from wsl_models.config import LinearProbeConfig
from wsl_models.methods.recipes import Recipe


class TokenCutConfig(LinearProbeConfig):
    changeable: ClassVar = {"test_size": "export", "precision": "predict"}

    method: str = "tokencut"
    tau: float = Field(default=0.2, gt=-1, lt=1, description="The cosine over which two patches have an edge")


RECIPES = {"tokencut": Recipe("A baseline for boxes: TokenCut, with a linear classifier", TokenCutConfig())}

"""CAM's settings."""

from wsl_models.config import LinearProbeConfig
from wsl_models.methods.recipes import Recipe


class CamConfig(LinearProbeConfig):
    method: str = "cam"


RECIPES = {"cam": Recipe("A baseline for boxes: the class activation map of a linear classifier", CamConfig())}

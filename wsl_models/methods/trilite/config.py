"""TriLite's settings."""

from typing import ClassVar, Literal

from pydantic import Field

from data_prep.errors import UserError
from wsl_models.config import FrozenConfig


class TriLiteConfig(FrozenConfig):
    changeable: ClassVar = {**FrozenConfig.changeable, "contours": "eval"}

    method: str = "trilite"
    batch_size: int = Field(default=32, ge=1, description="Images a step, over all workers")
    alpha: float | None = Field(
        default=None, ge=0, description="Weight of the adversarial loss; by default classes / 2"
    )
    head: Literal["three", "binary"] = Field(default="three", description="three (with an ambiguous map) or binary")
    start: Literal["guide", "centre", "random"] = Field(
        default="guide", description="guide (found from attention and tags; it shapes the map too) or random"
    )
    classifier: Literal["linear", "pretrained"] = Field(
        default="linear", description="linear, or pretrained: the backbone's frozen ImageNet head, if it has one"
    )
    classifier_rate_factor: float = Field(default=20, gt=0, description="The linear layers' rate over the base rate")
    map_dropout: float = Field(default=0.5, ge=0, lt=1, description="On the pooled foreground and background")
    class_dropout: float = Field(default=0.5, ge=0, lt=1, description="On the class token")
    use_select: bool = Field(
        default=False, description="Choose epochs and the threshold with a select split's annotations"
    )
    patience: int = Field(default=5, ge=1, description="Epochs without a gain on the select split before stopping")
    threshold: float = Field(
        default=0.5, ge=0, lt=1, description="The model's own threshold, unless a select split sets it"
    )
    contours: Literal["largest", "all", "merged"] = Field(
        default="largest", description="largest, all, or merged into one box, for the *_loc_max scores"
    )

    @property
    def refines(self) -> bool:
        return self.start == "guide"

    def require_startable(self) -> None:
        if self.start == "centre":
            raise UserError("start=centre can no longer begin a run. Use start=guide, or the paper's start=random.")

"""TriLite's settings. The defaults are the `trilite` recipe."""

from typing import Literal, Self

from pydantic import Field, model_validator

from wsl_models.config import MAX_SIDE, RunConfig


class TriLiteConfig(RunConfig):
    method: Literal["trilite"] = "trilite"
    alpha: float | None = Field(
        default=None, ge=0, description="Weight of the adversarial loss; by default classes / 2"
    )
    head: Literal["three", "binary"] = Field(default="three", description="three (with an ambiguous map) or binary")
    start: Literal["centre", "random"] = Field(
        default="centre", description="centre (from centre minus border) or random"
    )
    classifier: Literal["linear", "pretrained"] = Field(
        default="linear", description="linear, or pretrained: the backbone's frozen ImageNet head, if it has one"
    )
    classifier_rate_factor: float = Field(default=10, gt=0, description="The linear layers' rate over the base rate")
    map_dropout: float = Field(default=0.5, ge=0, lt=1, description="On the pooled foreground and background")
    class_dropout: float = Field(default=0.5, ge=0, lt=1, description="On the class token")
    features: Literal["cache", "live"] = Field(
        default="cache", description="cache, or live: run the backbone in every step"
    )
    views: int = Field(default=1, ge=1, le=100, description="Cached views: the whole image, then augmented ones")
    augment: bool = Field(default=True, description="Random crops and flips, live and in views after the first")
    resize: int = Field(default=256, ge=1, le=MAX_SIDE, description="Side of the square that crops are taken from")
    crop: int = Field(default=224, ge=1, le=MAX_SIDE, description="Side for training and validation")
    test_size: int = Field(default=336, ge=1, le=MAX_SIDE, description="Side for scoring")
    use_select: bool = Field(
        default=False, description="Choose epochs and the threshold with a select split's annotations"
    )
    patience: int = Field(default=5, ge=1, description="Epochs without a gain on the select split before stopping")
    threshold: float = Field(
        default=0.5, ge=0, lt=1, description="The model's own threshold, unless a select split sets it"
    )
    contours: Literal["largest", "all"] = Field(
        default="largest", description="largest or all, for the *_loc_max scores"
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.augment and self.resize < self.crop and (self.features == "live" or self.views > 1):
            raise ValueError(f"crop={self.crop} is larger than resize={self.resize}. Raise resize")
        if self.views > 1 and (self.features == "live" or not self.augment):
            raise ValueError(f"views={self.views} needs features=cache and augment=true")
        return self

"""TriLite's settings. The defaults are the `trilite` recipe."""

from typing import Literal, Self

from pydantic import Field, model_validator

from wsl_models.config import MAX_SIDE, RunConfig


class TriLiteConfig(RunConfig):
    method: Literal["trilite"] = "trilite"
    alpha: float | None = Field(None, ge=0, description="Weight of the adversarial loss; by default classes / 2")
    head: Literal["three", "binary"] = Field("three", description="three (with an ambiguous map) or binary")
    start: Literal["centre", "random"] = Field("centre", description="centre (from centre minus border) or random")
    classifier: Literal["linear", "pretrained"] = Field(
        "linear", description="linear, or pretrained: the backbone's frozen ImageNet head, if it has one"
    )
    classifier_rate_factor: float = Field(10, gt=0, description="The linear layers' rate over the base rate")
    map_dropout: float = Field(0.5, ge=0, lt=1, description="On the pooled foreground and background")
    class_dropout: float = Field(0.5, ge=0, lt=1, description="On the class token")
    features: Literal["cache", "live"] = Field("cache", description="cache, or live: run the backbone in every step")
    views: int = Field(1, ge=1, le=100, description="Cached views: the whole image, then augmented ones")
    augment: bool = Field(True, description="Random crops and flips, live and in views after the first")
    resize: int = Field(256, ge=1, le=MAX_SIDE, description="Side of the square that crops are taken from")
    crop: int = Field(224, ge=1, le=MAX_SIDE, description="Side for training and validation")
    test_size: int = Field(336, ge=1, le=MAX_SIDE, description="Side for scoring")
    use_select: bool = Field(False, description="Choose epochs and the threshold with a select split's annotations")
    patience: int = Field(5, ge=1, description="Epochs without a gain on the select split before stopping")
    threshold: float = Field(0.5, ge=0, lt=1, description="The model's own threshold, unless a select split sets it")
    contours: Literal["largest", "all"] = Field("largest", description="largest or all, for the *_loc_max scores")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.augment and self.resize < self.crop and (self.features == "live" or self.views > 1):
            raise ValueError(f"crop={self.crop} is larger than resize={self.resize}. Raise resize")
        if self.views > 1 and (self.features == "live" or not self.augment):
            raise ValueError(f"views={self.views} needs features=cache and augment=true")
        return self

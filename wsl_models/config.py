"""The settings that every method has. One frozen config serves the command line, MLflow and checkpoints."""

import difflib
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from data_prep.errors import UserError
from data_prep.serialization import StrictModel

PLACEMENT = {"workers", "device", "checkpoint_seconds", "micro_batch"}
"""Keys that say where and how a run executes. They may change when it resumes."""
Device = Literal["auto", "cpu", "cuda"]
Use = Literal["export", "predict", "eval"]
USES: tuple[Use, ...] = get_args(Use)
"""Each runs all of the one before it: the network, then objects from its maps, then their scores."""
MAX_SIDE = 2048
CACHED_IMAGES_A_WORKER = {"cpu": 8, "cuda": 1024}
"""In a step of a small head. With fewer, exchanging gradients is expected to cost more than another worker saves."""
Bits = Annotated[Literal[16, 8], BeforeValidator(lambda value: {"8": 8, "16": 16}.get(value, value))]
Scales = Annotated[
    tuple[Annotated[float, Field(gt=0, le=4)], ...],
    Field(min_length=1),
    BeforeValidator(lambda value: re.split("[+,]", value) if isinstance(value, str) else value),
]


def as_typed(value: object) -> str:
    """A setting's value as a user would type it."""
    if isinstance(value, tuple | list):
        return "+".join(map(as_typed, value))
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    return f"{value:.12g}" if isinstance(value, float) else str(value).lower()


def check_device(device: str) -> None:
    if device not in get_args(Device):
        raise UserError(f"There is no device {device!r}. Choose from: {', '.join(get_args(Device))}.")


def in_whole_patches(side: float, patch: int) -> int:
    return max(2, round(side / patch)) * patch


class RunConfig(StrictModel):
    model_config = ConfigDict(allow_inf_nan=False)
    sides: ClassVar[tuple[str, ...]] = ()
    """Keys that must be a whole number of the backbone's patches."""
    changeable: ClassVar[Mapping[str, Use]] = {}
    """Keys that may change after training, each with the first of `USES` on which it has an effect."""
    memory_keys: ClassVar[tuple[str, ...]] = ("batch_size",)
    """Keys to lower when a GPU's memory runs out."""

    added: ClassVar[Mapping[str, Any]] = {}
    """Keys that some stored runs lack, with the values that those were made with."""

    method: str
    seed: int = Field(
        default=0, ge=0, lt=2**32, description="Seeds the weights, sample order, live augmentation and dropout"
    )
    workers: int | None = Field(
        default=None, ge=1, description="DDP workers; by default one a GPU, or one for four cores, as far as they help"
    )
    device: Device = Field(default="auto", description="auto, cpu or cuda")
    checkpoint_seconds: float = Field(default=60, ge=0, description="Time between checkpoints; 0 is every step")
    backbone: str = Field(
        default="dinov2", description="dinov2, dino, deit, the timm name of a ViT, or a folder with one"
    )
    precision: Literal["auto", "bf16", "fp16", "fp32", "int8"] = Field(
        default="auto", description="Of the backbone; auto is the quickest that the hardware and the recipe allow"
    )
    batch_size: int = Field(default=64, ge=1, description="Images a step, over all workers")
    epochs: int | None = Field(default=None, ge=1, description="Passes over the training split")
    steps: int | None = Field(default=None, ge=1, description="Steps; with epochs too, whichever ends first")
    learning_rate: float = Field(default=5e-5, gt=0, description="AdamW's base rate")
    weight_decay: float = Field(default=0.01, ge=0, description="AdamW's decay")

    def identity(self) -> dict[str, Any]:
        """The settings that shape the result."""
        return self.model_dump(mode="json", exclude=PLACEMENT)

    @property
    def refines(self) -> bool:
        """Whether maps are fitted to the photo's edges: by the method's `refine` setting, if it has one."""
        return bool(getattr(self, "refine", False))

    @property
    def quantizes(self) -> bool:
        """Whether `precision=auto` may be int8: by the method's `quantize` setting, if it has one."""
        return bool(getattr(self, "quantize", False))

    @model_validator(mode="after")
    def _check_precision(self) -> Self:
        if self.precision == "int8" and not hasattr(self, "quantize"):
            raise ValueError("precision=int8 is for frozen backbones, and this method trains its own. Use auto")
        return self

    def require_startable(self) -> None:
        """Refuse a value that only stored runs may have."""

    def useful_workers(self, device_type: str) -> int:
        """The most that a step's batch can keep busy."""
        return self.batch_size

    def changed(self, settings: Mapping[str, Any]) -> Self:
        """A validated copy. Values may be the text that a user typed."""
        keys = [key for key in type(self).model_fields if key != "method"]
        for key in settings:
            if key not in keys:
                nearest = difflib.get_close_matches(key.lower().replace("-", "_"), keys, n=1, cutoff=0)[0]
                raise UserError(f"There is no setting {key!r}. Did you mean {nearest!r}? `wslab recipes` lists them.")
        given = {key: None if str(value).lower() in ("none", "null") else value for key, value in settings.items()}
        try:
            return type(self).model_validate(self.model_dump() | given)
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            where = f"{problem['loc'][0]}={problem['input']}: " if problem["loc"] else ""
            raise UserError(f"{where}{message}.") from None


class FrozenConfig(RunConfig):
    """For methods that never train their backbone."""

    sides: ClassVar[tuple[str, ...]] = ("crop", "test_size")
    changeable: ClassVar[Mapping[str, Use]] = {"test_size": "export", "batch_size": "predict", "precision": "predict"}
    memory_keys: ClassVar[tuple[str, ...]] = ("batch_size", "crop", "test_size")
    added: ClassVar[Mapping[str, Any]] = {"quantize": False}

    quantize: bool = Field(default=False, description="Let precision=auto be int8, on a CPU without bf16")
    features: Literal["cache", "live"] = Field(
        default="cache", description="cache, or live: run the backbone in every step"
    )
    feature_bits: Bits = Field(default=16, description="16, or 8 for a cache of half the size")
    views: int = Field(default=1, ge=1, le=100, description="Cached views: the whole image, then augmented ones")
    augment: bool = Field(default=True, description="Random crops and flips, live and in views after the first")
    resize: int = Field(default=256, ge=1, le=MAX_SIDE, description="Side of the square that crops are taken from")
    crop: int = Field(default=224, ge=1, le=MAX_SIDE, description="Side for training and validation")
    test_size: int = Field(default=336, ge=1, le=MAX_SIDE, description="Side for scoring")

    def test_sides(self, patch: int) -> list[int]:
        """The sides, smallest first, that a prediction is averaged over."""
        return [self.test_size]

    def useful_workers(self, device_type: str) -> int:
        return max(1, self.batch_size // (CACHED_IMAGES_A_WORKER[device_type] if self.features == "cache" else 1))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.augment and self.resize < self.crop and (self.features == "live" or self.views > 1):
            raise ValueError(f"crop={self.crop} is larger than resize={self.resize}. Raise resize")
        if self.views > 1 and (self.features == "live" or not self.augment):
            raise ValueError(f"views={self.views} needs features=cache and augment=true")
        return self


class LinearProbeConfig(FrozenConfig):
    """For baselines that learn only a linear classifier. The backbone and sizes are those of TriLite's Table 4."""

    backbone: str = Field(
        default="dino", description="dinov2, dino, deit, the timm name of a ViT, or a folder with one"
    )
    learning_rate: float = Field(default=1e-3, gt=0, description="AdamW's rate for the classifier")
    test_size: int = Field(default=448, ge=1, le=MAX_SIDE, description="Side for scoring")

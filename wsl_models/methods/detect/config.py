"""The settings of the `detect` recipe."""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field, field_validator

from wsl_models.config import MAX_SIDE
from wsl_models.methods.segment.config import SegmentConfig


class DetectConfig(SegmentConfig):
    changeable: ClassVar = {key: use for key, use in SegmentConfig.changeable.items() if key != "batch_size"} | {
        "sam": "predict"
    }

    method: str = "detect"
    evidence: Literal["auto", "subject", "detail"] = Field(
        default="auto", description="What tags name: the photo's subject, a detail in it, or auto, class by class"
    )
    sam: str | None = Field(
        default="facebook/sam2.1-hiera-tiny",
        description="The SAM 2 that outlines objects: its name on Hugging Face, a folder with it, or none",
    )
    batch_size: int = Field(default=16, ge=1, description="Images a step, over all workers")
    resize: int = Field(default=512, ge=1, le=MAX_SIDE, description="Random crops keep crop / resize of each side")
    crop: int = Field(default=448, ge=1, le=MAX_SIDE, description="As test_size, for training; by default the same")
    test_size: int = Field(
        default=448, ge=1, le=MAX_SIDE, description="A photo keeps its shape, with the area of a square of this side"
    )
    patches: int = Field(default=256, ge=4, description="Patches drawn from each image in a step")
    attention_power: float = Field(default=0.1, ge=0, description="How much the class token's attention shapes seeds")
    low_threshold: float = Field(default=0.4, gt=0, lt=1, description="Seed under which a patch is background")
    high_threshold: float = Field(default=0.6, gt=0, lt=1, description="Seed over which a patch is its class")
    rounds: int = Field(default=2, ge=0, le=20, description="Rounds in which the decoder learns from its own labels")

    @field_validator("sam")
    @classmethod
    def _find_sam(cls, name: str | None) -> str | None:
        if name is None or name.lower() in ("false", "off"):
            return None
        return str(Path(name).expanduser().resolve()) if Path(name).expanduser().is_dir() else name

"""The settings of the `segment` method."""

from typing import ClassVar

from pydantic import Field

from wsl_models.config import MAX_SIDE, FrozenConfig, Scales, in_whole_patches


class SegmentConfig(FrozenConfig):
    changeable: ClassVar = {**FrozenConfig.changeable, "test_scales": "export", "refine": "predict"}
    added: ClassVar = {**FrozenConfig.added, "refined_share": 1, "damping": 1}

    method: str = "segment"
    batch_size: int = Field(default=32, ge=1, description="Images a step, over all workers")
    learning_rate: float = Field(default=3e-3, gt=0, description="AdamW's peak rate for the decoder")
    weight_decay: float = Field(default=0.05, ge=0, description="AdamW's decay for the decoder")
    resize: int = Field(default=384, ge=1, le=MAX_SIDE, description="Side of the square that crops are taken from")
    crop: int = Field(default=336, ge=1, le=MAX_SIDE, description="Side for training")
    test_size: int = Field(default=448, ge=1, le=MAX_SIDE, description="Side for scoring")
    patches: int = Field(default=144, ge=4, description="Patches drawn from each image in a step")
    attention_power: float = Field(default=0.8, ge=0, description="How much the class token's attention shapes seeds")
    low_threshold: float = Field(default=0.25, gt=0, lt=1, description="Seed under which a patch is background")
    high_threshold: float = Field(default=0.42, gt=0, lt=1, description="Seed over which a patch is its class")
    rounds: int = Field(default=3, ge=0, le=20, description="Rounds in which the decoder learns from its own labels")
    damping: float = Field(default=1, ge=0, description="How sharply a prediction damps classes that seem absent")
    test_scales: Scales = Field(default=(1,), description="Multiples of test_size that predictions are averaged over")
    refine: bool = Field(default=True, description="Refine predictions and pseudo-labels with PAR")
    refined_share: float = Field(
        default=1, gt=0, le=1, description="Of a refined map; the rest is unrefined, and keeps thin parts"
    )

    def test_sides(self, patch: int) -> list[int]:
        return sorted({in_whole_patches(self.test_size * scale, patch) for scale in self.test_scales})

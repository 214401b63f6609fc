"""LTG's settings. The defaults are the `ltg_voc` recipe."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from wsl_models.config import MAX_SIDE, RunConfig, Scales


class LtgConfig(RunConfig):
    sides: ClassVar = ("crop", "local_crop")
    added: ClassVar = dict.fromkeys(("auxiliary_cam", "ffcam_root", "linear_decoder"), False)
    memory_keys: ClassVar = ("micro_batch", "crop", "image_size")
    changeable: ClassVar = {
        **dict.fromkeys(("image_size", "test_scales", "flips"), "export"),
        **dict.fromkeys(("precision", "refine"), "predict"),
        **dict.fromkeys(("cam_scales", "cam_threshold"), "eval"),
    }

    method: str = "ltg"
    backbone: str = Field(default="deit_base_patch16_224.fb_in1k", description="A timm ViT, an alias or a folder")
    batch_size: int = Field(default=4, ge=1, description="Images a step, over all workers")
    micro_batch: int = Field(default=2, ge=1, description="Images a worker takes at once; gradients accumulate")
    steps: int | None = Field(default=20_000, ge=1, description="Steps; with epochs too, whichever ends first")
    learning_rate: float = Field(default=6e-5, gt=0, description="AdamW's peak rate for the backbone")
    head_rate_factor: float = Field(default=10, gt=0, description="The heads' and decoder's rate over the backbone's")
    warmup_steps: int = Field(default=1500, ge=0, description="Linear warm-up, before a decay of power 0.9")

    ltg: bool = Field(default=True, description="Contrast local and global class tokens")
    csm: bool = Field(default=True, description="Classify from the class token's attention")
    ffcam: bool = Field(default=True, description="Fuse the CAM with CSM's and with the attention")
    auxiliary: bool = Field(default=True, description="ToCo's second classifier, two blocks before the last")
    patch_contrast: bool = Field(default=True, description="ToCo's contrast between patch tokens")

    auxiliary_cam: bool = Field(default=True, description="Add the second classifier's CAM to the first's")
    ffcam_root: bool = Field(
        default=True, description="Weight FFCAM by the attention's root, which suits the thresholds"
    )
    linear_decoder: bool = Field(
        default=True, description="The decoder starts as a linear layer, which its convolutions correct"
    )

    image_size: int = Field(default=640, ge=16, le=MAX_SIDE, description="Larger photos shrink to this longer side")
    crop: int = Field(default=448, ge=1, le=MAX_SIDE, description="Side of the training crops")
    local_crop: int = Field(default=96, ge=1, description="Side of LTG's local crops")
    local_crops: int = Field(default=8, ge=1, le=64, description="Local crops an image")
    temperature: float = Field(default=0.5, gt=0, description="Of LTG's loss")
    ema_momentum: float = Field(default=0.9, ge=0, le=1, description="Of LTG's global head")

    cam_scales: Scales = Field(default=(1, 0.5, 1.5), description="Scales that CAMs are summed over, as 1+0.5+1.5")
    flips: bool = Field(default=True, description="Use mirrored images too, in CAMs and in testing")
    low_threshold: float = Field(default=0.25, gt=0, lt=1, description="CAM under which a pixel is background")
    high_threshold: float = Field(default=0.7, gt=0, lt=1, description="CAM over which a pixel is its class")
    cam_threshold: float = Field(default=0.5, gt=0, lt=1, description="The background's score in cam_miou")
    contrast_start: int = Field(default=0, ge=0, description="Step at which LTG and the patch contrast start")
    segmentation_start: int = Field(default=2000, ge=0, description="Step at which the decoder's loss starts")
    auxiliary_labels_until: int = Field(default=0, ge=0, description="Step until which the auxiliary CAM teaches it")
    test_scales: Scales = Field(default=(1, 1.25, 1.5), description="Scales that predictions are averaged over")
    refine: bool = Field(default=False, description="Refine predictions and CAMs with PAR")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.local_crop > self.crop:
            raise ValueError(f"local_crop={self.local_crop} is larger than crop={self.crop}. Lower it")
        if self.low_threshold > self.high_threshold:
            raise ValueError("low_threshold is above high_threshold. Lower it")
        return self

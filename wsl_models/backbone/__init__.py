"""Pretrained vision transformers, defined by timm. B batch, H and W pixels, N patches, D width."""

import functools
import math
import threading
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from data_prep.errors import UserError
from data_prep.serialization import StrictModel
from wsl_models.backbone import kernels
from wsl_models.backbone.attention import class_attention
from wsl_models.runtime.compiling import compiled_on_gpu
from wsl_models.runtime.devices import Precision
from wsl_models.runtime.hub import CONFIG, WEIGHTS, fetch
from wsl_models.runtime.process import keep_freed_memory

ALIASES = {
    "dinov2": "vit_small_patch14_dinov2.lvd142m",
    "dino": "vit_small_patch16_224.dino",
    "deit": "deit_small_patch16_224.fb_in1k",
}
TOKENS_A_CALL = {"cpu": 2400, "cuda": 65536}
"""Few enough to stay in a CPU's cache; enough to fill a GPU."""
_loading = threading.Lock()


class BackboneInfo(StrictModel):
    """What a checkpoint stores in place of a frozen backbone's weights."""

    name: str
    """A timm name, or the absolute path of a folder with timm's config.json and model.safetensors."""
    revision: str
    width: int
    patch: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    parameters: int
    head_classes: int
    final_norm: bool
    """Whether features are taken after the last LayerNorm. TriLite takes DINOv2's before it."""

    def tokens(self, side: int) -> int:
        return 1 + (side // self.patch) ** 2

    def images_a_call(self, side: int, device_type: str) -> int:
        return max(1, TOKENS_A_CALL[device_type] // self.tokens(side))


def _fetch(name: str, revision: str | None) -> tuple[Path, str]:
    return fetch(name if Path(name).is_absolute() else f"timm/{name}", "backbone", revision)


def skeleton(name: str) -> Any:
    """The model, with no memory behind its weights."""
    import timm  # Takes seconds, and training from cached features never needs it.

    try:
        with torch.device("meta"):
            model = timm.create_model(f"local-dir:{name}" if Path(name).is_absolute() else name, dynamic_img_size=True)
    except TypeError, ValueError, RuntimeError, FileNotFoundError:
        model = None
    is_vit = isinstance(model, timm.models.VisionTransformer) and model.cls_token is not None
    if not (is_vit and hasattr(getattr(model.blocks[-1], "attn", None), "qkv")):
        raise UserError(
            f"The backbone {name!r} is not a timm ViT with a class token and plain attention. "
            f"Use {', '.join(ALIASES)}, such a model's timm name, or a folder with its {CONFIG} and {WEIGHTS}."
        )
    return model


def describe(name: str) -> BackboneInfo:
    """Find a backbone, downloading it if need be."""
    name = ALIASES.get(name.lower(), name)
    is_folder = Path(name).expanduser().is_dir()
    if ":" in name and not is_folder:
        raise UserError(f"Give the backbone {name!r} as a plain timm name, or download it to a folder.")
    model = skeleton(name := str(Path(name).expanduser().resolve()) if is_folder else name)
    metadata = model.pretrained_cfg
    if not is_folder:
        name = f"{metadata['architecture']}.{metadata.get('tag')}"
    return BackboneInfo(
        name=name,
        revision=_fetch(name, None)[1],
        width=model.embed_dim,
        patch=model.patch_embed.patch_size[0],
        mean=metadata["mean"],
        std=metadata["std"],
        parameters=sum(weights.numel() for name, weights in model.named_parameters() if not name.startswith("head.")),
        head_classes=model.num_classes,
        final_norm="dinov2" not in metadata["architecture"],
    )


def load(info: BackboneInfo) -> Any:
    """The pretrained timm model, in fp32."""
    weights, model = load_file(_fetch(info.name, info.revision)[0]), skeleton(info.name)
    model.load_state_dict({key: value.float() for key, value in weights.items()}, assign=True)
    if not info.final_norm:
        model.norm = nn.Identity()
    return model


def normalised(images_BHW3: Tensor, info: BackboneInfo) -> Tensor:
    """8-bit images as the backbone's input."""
    levels_23 = (255 * torch.tensor([info.mean, info.std])).to(images_BHW3.device, non_blocking=True)
    mean, std = levels_23.repeat(1, images_BHW3.shape[2])  # A whole row at a time is several times quicker.
    return images_BHW3.flatten(2).float().sub_(mean).div_(std).unflatten(2, (-1, 3)).permute(0, 3, 1, 2)


class Encoder(nn.Module):
    """8-bit images to tokens: the class token, then the patches.

    A last channel has the class token's attention to each patch in the last block, where 1 is even.
    """

    def __init__(self, info: BackboneInfo) -> None:
        super().__init__()
        self.vit, self.info = load(info).requires_grad_(False), info
        self.eval()

    def forward(self, images_BHW3: Tensor) -> Tensor:
        """Tokens are fp16, as the cache stores them, so that live and cached features are the same."""
        with class_attention(self.vit.blocks[-1:], self.vit.num_prefix_tokens) as rows:
            tokens = self.without_registers(self.vit.forward_features(normalised(images_BHW3, self.info)).float())
        attention_BN = nn.functional.pad(rows[0].mean(dim=1) * rows[0].shape[-1], (1, 0))
        return self.as_stored(torch.cat([tokens, attention_BN[..., None]], dim=2))

    def without_registers(self, tokens_BND: Tensor) -> Tensor:
        return torch.cat([tokens_BND[:, :1], tokens_BND[:, self.vit.num_prefix_tokens :]], dim=1)

    @staticmethod
    def as_stored(tokens_BND: Tensor) -> Tensor:
        largest = torch.finfo(torch.float16).max
        return tokens_BND.clamp(-largest, largest).half()


class FrozenBackbone:
    """An Encoder, run as fast as the device allows. The weights load at the first call. Threads may share it."""

    encoder_type = Encoder
    variant = ""
    """Sets apart the caches of an encoder whose tokens are as wide as another's."""

    def __init__(self, info: BackboneInfo, device: torch.device, precision: Precision) -> None:
        self.info, self.device, self.precision = info, device, precision

    @property
    def width(self) -> int:
        """Of a token, without its attention channel."""
        return self.info.width

    @functools.cached_property
    def _encoder(self) -> Encoder:
        keep_freed_memory()
        encoder = self.encoder_type(self.info).to(self.device)
        if self.device.type == "cpu":
            kernels.speed_up_blocks(encoder.vit.blocks, self.precision)
        # Blocks are alike, so one compilation serves them all. Compiled code would miss the last one's hook.
        for block in encoder.vit.blocks[:-1]:
            block.forward = compiled_on_gpu(block.forward, dynamic=True)
        return encoder

    def images_a_call(self, side: int) -> int:
        return self.info.images_a_call(side, self.device.type)

    @torch.no_grad()
    def __call__(self, images_BHW3: Tensor) -> Tensor:
        side = math.isqrt(images_BHW3.shape[1] * images_BHW3.shape[2])
        parts = images_BHW3.to(self.device, non_blocking=True).split(self.images_a_call(side))
        with _loading:
            encoder = self._encoder
        passes = (functools.partial(encoder, part) for part in parts)
        return torch.cat([kernels.at_precision(forward, self.device, self.precision) for forward in passes])

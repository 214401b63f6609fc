"""Tokens that keep each photo's shape. B batch, N patches, D width, P a patch's side.

Every photo has about as many patches as a square of the view's side, so that all fit rows of one length. A row's first
place is the class token's and tells the grid. The places that a grid leaves over repeat its first patches.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data_prep.geometry import Size
from data_prep.images import checked_pixels
from wsl_models.backbone import Encoder, FrozenBackbone
from wsl_models.backbone.attention import outputs_of
from wsl_models.features.views import View, resized

MIDDLE_DEPTH = 0.75
"""Later blocks blend the whole scene into each patch, which hides small things."""
Grid = tuple[int, int]
"""Rows and columns of patches."""


def grid_for(size: Size, patches: int) -> Grid:
    """The grid of at most this many patches that is nearest to a photo's shape."""
    short = min(max(round(math.sqrt(patches * min(size) / max(size))), 1), math.isqrt(patches))
    long = patches // short
    return (short, long) if size[0] >= size[1] else (long, short)


def grid_of(tokens_BND: Tensor) -> Grid:
    """Of a batch's first photo."""
    return _grid(int(tokens_BND[0, 0, -1].cpu()), tokens_BND.shape[1] - 1)


def _grid(short: int, patches: int) -> Grid:
    """From the shorter side, which is negative if it is the width."""
    return (short, patches // short) if short > 0 else (patches // -short, -short)


def last_layer(tokens_BND: Tensor) -> Tensor:
    """Tokens as a plain Encoder gives them."""
    return tokens_BND[..., tokens_BND.shape[-1] // 2 :]


@dataclass(frozen=True, kw_only=True)
class ShapedView(View):
    patch: int

    def size_for(self, size: Size) -> Size:
        rows, columns = grid_for(size, (self.side // self.patch) ** 2)
        return columns * self.patch, rows * self.patch

    def patchify(self, pixels_HW3: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """1 + N, P, P, 3."""
        size, patch = self.size_for((pixels_HW3.shape[1], pixels_HW3.shape[0])), self.patch
        rows, columns = size[1] // patch, size[0] // patch
        patches = np.zeros((1 + (self.side // patch) ** 2, patch, patch, 3), np.uint8)
        grid = resized(pixels_HW3, *size).reshape(rows, patch, columns, patch, 3).swapaxes(1, 2)
        patches[1 : 1 + rows * columns] = grid.reshape(-1, patch, patch, 3)
        patches[0, 0, 0] = *divmod(min(rows, columns), 256), rows > columns
        return patches

    def of(self, data: bytes, row: int) -> NDArray[np.uint8]:
        pixels = checked_pixels(data, self.side)
        if self.augmentation:
            random, shape = np.random.default_rng([*self.augmentation.seed, row]), np.array(pixels.shape[:2])
            height, width = kept = np.maximum(shape * self.side // self.augmentation.resize, 1)
            top, left = random.integers(shape - kept + 1)
            pixels = pixels[top : top + height, left : left + width][:, :: random.choice([-1, 1])].copy()
        return self.patchify(pixels)


class TwoDepthEncoder(Encoder):
    """A token has a middle block's channels, and then those of a plain Encoder."""

    def forward(self, images_BHW3: Tensor) -> Tensor:
        with outputs_of(self.vit.blocks[max(int(MIDDLE_DEPTH * len(self.vit.blocks)) - 1, 0)]) as kept:
            last_BND = super().forward(images_BHW3)
        return self.as_stored(torch.cat([self.without_registers(kept[0].float()), last_BND.float()], dim=2))


class KeyEncoder(Encoder):
    """A patch's token is its key in the last block's attention. The class token is a plain Encoder's."""

    def forward(self, images_BHW3: Tensor) -> Tensor:
        with outputs_of(self.vit.blocks[-1].attn.qkv) as kept:
            plain_BND = super().forward(images_BHW3).float()  # bf16's autocast cannot join fp16 tensors.
        keys_BND = torch.cat([self.without_registers(kept[0].float().chunk(3, dim=2)[1]), plain_BND[..., -1:]], dim=2)
        return self.as_stored(torch.cat([plain_BND[:, :1], keys_BND[:, 1:]], dim=1))


class ShapedBackbone(FrozenBackbone):
    """Takes a ShapedView's patches."""

    def __call__(self, patches_BNPP3: Tensor) -> Tensor:
        count, patch, parts, at = patches_BNPP3.shape[1] - 1, self.info.patch, [], 0
        shorts = [(256 * high + low) * (-1 if tall else 1) for high, low, tall in patches_BNPP3[:, 0, 0, 0].tolist()]
        for short, alike in itertools.groupby(shorts):
            rows, columns = _grid(short, count)
            some = patches_BNPP3[at : (at := at + len(list(alike))), 1 : 1 + rows * columns]
            images_BHW3 = (
                some.unflatten(1, (rows, columns)).transpose(2, 3).reshape(-1, rows * patch, columns * patch, 3)
            )
            tokens_BND = super().__call__(images_BHW3)
            parts.append(torch.cat([tokens_BND, tokens_BND[:, 1 : 1 + count - rows * columns]], dim=1))
            parts[-1][:, 0, -1] = short
        return torch.cat(parts)


class TwoDepthBackbone(ShapedBackbone):
    encoder_type = TwoDepthEncoder

    @property
    def width(self) -> int:
        return 2 * self.info.width


class KeyBackbone(ShapedBackbone):
    encoder_type, variant = KeyEncoder, "keys"

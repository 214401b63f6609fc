"""Square views of a split's images: the whole image, or a random crop and flip of it."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from data_prep.images import decode
from data_prep.reader import Split

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Augmentation:
    resize: int
    seed: tuple[int, ...]


@dataclass(frozen=True)
class View:
    """A way of seeing every image. Each one's crop follows from the seed and its row, and not from the rank."""

    side: int
    augmentation: Augmentation | None = None

    def of(self, data: bytes, row: int) -> NDArray[np.uint8]:
        resize = self.augmentation.resize if self.augmentation else self.side
        pixels = np.asarray(decode(data, resize).resize((resize, resize), Image.Resampling.BILINEAR))
        if self.augmentation is None:
            return pixels
        random = np.random.default_rng([*self.augmentation.seed, row])
        top, left = random.integers(resize - self.side + 1, size=2)
        crop = pixels[top : top + self.side, left : left + self.side]
        return crop[:, ::-1] if random.random() < 0.5 else crop

    def load(self, split: Split, rows: Rows) -> Tensor:
        return torch.from_numpy(np.stack([self.of(split.image(row), row) for row in rows.tolist()]))

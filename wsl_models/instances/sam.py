"""SAM 2, defined by `transformers`, at any size that suits its windows. P prompts, M masks, H and W pixels."""

import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data_prep.errors import UserError
from wsl_models.backbone import kernels
from wsl_models.instances.sam_kernels import speed_up
from wsl_models.runtime.devices import Precision
from wsl_models.runtime.hub import CONFIG, fetch

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
STRIDES = (4, 8, 16)
"""Of the image encoder's features. Masks have the first."""


class Embedding(NamedTuple):
    features: list[Tensor]
    positions: Tensor


def fetch_folder(name: str) -> Path:
    weights, revision = fetch(name, "sam")
    config = fetch(name, "sam", None if Path(name).is_absolute() else revision, CONFIG)[0]
    if '"sam2' not in config.read_text(errors="replace"):
        raise UserError(f"{name} is not a SAM 2 model as transformers saves one. Name another with sam=, or sam=none.")
    return weights.parent


class Sam:
    """The weights load at the first call. Several threads may call at once."""

    def __init__(self, name: str, device: torch.device, precision: Precision) -> None:
        self.name, self.device, self.precision = name, device, precision
        self._model: Any = None
        self._loading = threading.Lock()

    @property
    def model(self) -> Any:
        with self._loading:
            if self._model is None:
                from transformers import Sam2Model  # Takes seconds.
                from transformers.utils import logging

                logging.set_verbosity_error()  # It warns that the video parts go unused.
                logging.disable_progress_bar()
                model = Sam2Model.from_pretrained(fetch_folder(self.name), dtype=torch.float32, use_safetensors=True)
                speed_up(model.requires_grad_(False).eval().to(self.device), self.precision)
                self._model = model
        return self._model

    @torch.no_grad()
    def embed(self, pixels_HW3: NDArray[np.uint8]) -> Embedding:
        """Of a square. At multiples of 224 pixels, no attention window needs padding."""
        model, side = self.model, len(pixels_HW3)
        mean_3, std_3 = 255 * torch.tensor([MEAN, STD], device=self.device)
        image_13HW = ((torch.from_numpy(pixels_HW3).to(self.device) - mean_3) / std_3).permute(2, 0, 1)[None]

        def forward() -> tuple[Tensor, ...]:
            return tuple(model.get_image_features(image_13HW, return_dict=True).fpn_hidden_states)

        *finer, coarse = kernels.autocast(forward, self.device, self.precision)
        features = [
            level.permute(1, 2, 0).unflatten(2, (side // stride,) * 2)
            for level, stride in zip([*finer, coarse + model.no_memory_embedding], STRIDES, strict=True)
        ]
        centres = (torch.arange(cells := side // STRIDES[-1], device=self.device) + 0.5) / cells
        positions = model.shared_image_embedding(torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=-1))
        return Embedding(features, positions.permute(2, 0, 1)[None])

    @torch.no_grad()
    def decode(self, embedding: Embedding, prompts: NDArray[np.float64]) -> tuple[NDArray[np.float32], ...]:
        """For points or boxes, as shares of the side: P, M, H, W logits, and SAM's own P, M guess at their IoU."""
        model, (*finer, coarse) = self.model, embedding.features
        scaled = torch.from_numpy(prompts).float().to(self.device)[None] * model.prompt_encoder.input_image_size
        if prompts.shape[1] == 2:
            on_object = torch.ones(1, len(prompts), 1, dtype=torch.long, device=self.device)
            sparse, dense = model.prompt_encoder(scaled[:, :, None], on_object, None, None)
        else:
            sparse, dense = model.prompt_encoder(None, None, scaled, None)

        def forward() -> tuple[Tensor, ...]:
            return tuple(model.mask_decoder(coarse, embedding.positions, sparse, dense[..., :1, :1], True, finer)[:2])

        return tuple(each[0].float().cpu().numpy() for each in kernels.autocast(forward, self.device, self.precision))

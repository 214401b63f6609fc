"""TriLite's two branches. B batch, N patches, D width, R regions, C classes, S patches a side, T taps."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsl_models.features.patches import min_max_scale
from wsl_models.inference.prediction import Prediction
from wsl_models.methods.trilite.config import TriLiteConfig
from wsl_models.methods.trilite.guide import Guide
from wsl_models.methods.trilite.losses import background_loss
from wsl_models.runtime.compiling import compiled_on_gpu
from wsl_models.training.batches import Batch, Batches
from wsl_models.training.layers import GlobalBatchNorm, dropout, tag_loss
from wsl_models.training.model import TrainableModel

POOL_EPSILON = 1e-6
HEAD_POWER, GUIDE_POWER = 0.4, 0.78


def convolve(tokens_BND: Tensor, weight_RD33: Tensor) -> Tensor:
    """A padded 3x3 convolution of the patches, as one matrix product and nine shifted sums.

    With three output channels this is several times faster than Conv2d. The first token is the class token.
    """
    side, regions = math.isqrt(tokens_BND.shape[1] - 1), len(weight_RD33)
    kernel_TD = weight_RD33.flip(2, 3).permute(0, 2, 3, 1).flatten(0, 2)
    taps_BTN = kernel_TD.expand(tokens_BND.shape[0], -1, -1).to(tokens_BND.dtype).bmm(tokens_BND.mT)[..., 1:].float()
    return functional.fold(taps_BTN, (side, side), 3, padding=1).view(-1, regions, side * side)


def pool_regions(tokens_BND: Tensor, maps_BRN: Tensor) -> Tensor:
    """Average the patch tokens under each region's map (Eq. 2)."""
    weights_BRN = maps_BRN / (maps_BRN.sum(dim=-1, keepdim=True) + POOL_EPSILON)
    weights_BRN = functional.pad(weights_BRN, (1, 0))  # A weight of 0 for the class token spares a copy.
    return (weights_BRN.to(tokens_BND.dtype) @ tokens_BND).float()


class TriHead(nn.Module):
    def __init__(self, width: int, regions: int, classes: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, regions, 3, padding=1, bias=False)
        self.norm = GlobalBatchNorm(regions)
        self.linear = nn.Linear(width, classes)

    def forward(self, tokens_BND: Tensor) -> Tensor:
        """Each patch's share in each region (Eq. 1)."""
        return self.norm(convolve(tokens_BND, self.conv.weight)).softmax(dim=1)

    @torch.no_grad()
    def point_along(self, direction_D: Tensor) -> None:
        """Start the foreground along a direction and the other maps against it, at the random weights' scale.

        The norm would blow a random ambiguous map up to the size of the others, as noise in the foreground's.
        """
        along_D = functional.normalize(direction_D, dim=0) * self.conv.weight[0].norm()
        self.conv.weight *= 0.1
        self.conv.weight[0, :, 1, 1] += along_D
        self.conv.weight[1:, :, 1, 1] -= along_D


class TriLite(TrainableModel):
    def __init__(self, config: TriLiteConfig, width: int, classes: int, bf16: bool = False) -> None:
        super().__init__()
        self.config, self.bf16 = config, bf16
        self.head = TriHead(width, 3 if config.head == "three" else 2, classes)
        self.classifier = nn.Linear(width, classes).requires_grad_(config.classifier == "linear")
        self.guide = Guide(width, classes, bf16) if config.start == "guide" else None

    def start(self, batches: Batches) -> None:
        if self.guide and (direction_D := self.guide.fit(batches)).any():
            self.head.point_along(direction_D)

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        linear = [p for layer in (self.head.linear, self.classifier) for p in layer.parameters() if p.requires_grad]
        return [
            {"params": [*self.head.conv.parameters(), *self.head.norm.parameters()], "lr": learning_rate},
            {"params": linear, "lr": learning_rate * self.config.classifier_rate_factor},
        ]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self._losses(batch.inputs[..., :-1], batch.tags_BC, batch.noise(3, self.classifier.in_features))

    @compiled_on_gpu
    def _losses(self, tokens_BND: Tensor, tags_BC: Tensor, noise_B3D: Tensor) -> dict[str, Tensor]:
        config = self.config
        assert config.alpha is not None
        rounded_BND = tokens_BND.bfloat16() if self.bf16 else tokens_BND
        pooled_B2D = pool_regions(rounded_BND, self.head(rounded_BND)[:, :2])
        logits_B2C = self.head.linear(dropout(pooled_B2D, config.map_dropout, noise_B3D[:, :2]))
        class_dropout = config.class_dropout if config.classifier == "linear" else 0
        logits_BC = self.classifier(dropout(tokens_BND[:, 0], class_dropout, noise_B3D[:, 2]))
        foreground = tag_loss(logits_B2C[:, 0], tags_BC)
        background = background_loss(logits_B2C[:, 1], tags_BC)
        classification = tag_loss(logits_BC, tags_BC)
        return {
            "loss": foreground + config.alpha * background + classification,  # Eq. 6
            "loss_foreground": foreground,
            "loss_background": background,
            "loss_class": classification,
        }

    def predict(self, inputs: Tensor, tags_BC: Tensor | None = None) -> Prediction:
        """The guide looks for the classes that the classifier sees, unless the tags are known."""
        grid, plain_BND = (math.isqrt(inputs.shape[1] - 1),) * 2, inputs[..., :-1]
        maps_BRN, logits_BC = self.head(plain_BND), self.classifier(plain_BND[:, 0])
        classes_BC, features_BSSD = logits_BC.softmax(dim=1), None
        if guide := self.guide:
            guide_BN = guide(inputs, classes_BC if tags_BC is None else tags_BC)
            foreground_BN = min_max_scale(min_max_scale(maps_BRN[:, 0]) ** HEAD_POWER * guide_BN**GUIDE_POWER)
            maps_BRN = torch.cat([foreground_BN[:, None], maps_BRN[:, 1:]], dim=1)
            classes_BC = classes_BC * guide.is_familiar(inputs)[:, None]
            features_BSSD = guide.centred(inputs).unflatten(1, grid)
        return Prediction(maps_BRN.unflatten(2, grid), classes_BC, logits_BC, plain_BND[:, 0], features_BSSD)

"""Class maps, seeds and a decoder, all on frozen tokens.

B batch, N patches, D width, C classes, K is 1 + C, T the most tags on a photo, L is 1 + T.

Training is a row of equal stages: the class maps learn from the tags; the decoder learns from their seeds; and then
in each round it learns from its own earlier self, corrected by the tags and by which patches look alike.
"""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsl_models.features.patches import affinity, peak_to_one, token_sum, units
from wsl_models.inference.prediction import Prediction
from wsl_models.methods.segment.config import SegmentConfig
from wsl_models.training.batches import Batch, Batches
from wsl_models.training.layers import dropout
from wsl_models.training.model import TrainableModel
from wsl_models.training.tagged import Tagged

TOP_SHARE = 1 / 24
"""The share of an image's patches that speak for a class."""
LINEAR_RATE_FACTOR, LINEAR_DECAY, LINEAR_GAIN, LINEAR_BIAS = 7, 0.3, 4, -3
DECODER_WIDTH, DECODER_GAIN, DROPOUT = 256, 10, 0.1
SURE = 0.25
"""A class that the whole image is less likely than this to hold is damped, in proportion to a power of that."""


def seed_targets(seeds_BNT: Tensor, low: float, high: float) -> Tensor:
    """One-hot labels, with a row of zeros where the strongest seed lies between the thresholds."""
    strongest_BN, tag_BN = seeds_BNT.max(dim=-1)
    targets_BNL = functional.one_hot((tag_BN + 1) * (strongest_BN > high), seeds_BNT.shape[-1] + 1)
    return (targets_BNL * ((strongest_BN > high) | (strongest_BN < low))[..., None]).float()


def _linear(width: int, classes: int) -> nn.Linear:
    layer = nn.Linear(width, classes)
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, LINEAR_BIAS)
    return layer


class Segmenter(TrainableModel):
    centre_D: Tensor

    def __init__(self, config: SegmentConfig, width: int, classes: int, bf16: bool = False) -> None:
        super().__init__()
        self.config, self.bf16 = config, bf16
        self.stage_steps = math.ceil((config.steps or 1) / (config.rounds + 2))
        self.register_buffer("centre_D", torch.zeros(width))
        self.class_maps, self.classifier = _linear(width, classes), _linear(width, classes)
        self.decoder = nn.Sequential(nn.Linear(width, DECODER_WIDTH), nn.ReLU(), nn.Linear(DECODER_WIDTH, classes + 1))
        self.teacher = copy.deepcopy(self.decoder).requires_grad_(False)

    def start(self, batches: Batches) -> None:
        self.centre_D.copy_(batches.first_mean(lambda batch: token_sum(batch.inputs)))

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        layers, quick = (self.class_maps, self.classifier), learning_rate * LINEAR_RATE_FACTOR
        return [
            {"params": [layer.weight for layer in layers], "lr": quick, "weight_decay": LINEAR_DECAY},
            {"params": [layer.bias for layer in layers], "lr": quick, "weight_decay": 0},
            {"params": list(self.decoder.parameters()), "lr": learning_rate},
        ]

    def rate_factor(self, step: int, steps: int) -> float:
        """Each stage ends at a low rate, so that it hands on settled weights."""
        return min(1, 2 * (1 - step % self.stage_steps / self.stage_steps))

    def after_step(self, step: int) -> None:
        if step % self.stage_steps == 0:
            self.teacher.load_state_dict(self.decoder.state_dict())

    def _tag_logits(self, class_token_BD: Tensor, units_BND: Tensor) -> tuple[Tensor, Tensor]:
        maps_CBN = (LINEAR_GAIN * self.class_maps.weight @ units_BND.flatten(0, 1).T).unflatten(1, units_BND.shape[:2])
        top_CB = maps_CBN.topk(math.ceil(units_BND.shape[1] * TOP_SHARE)).values.mean(dim=2)
        return top_CB.T + self.class_maps.bias, self.classifier(LINEAR_GAIN * units(class_token_BD, self.centre_D))

    def seeds(self, units_BND: Tensor, attention_BN: Tensor, tagged: Tagged) -> Tensor:
        """The tags' maps, spread over like patches, and damped where the class token does not look, as at the sky."""
        affinity_BNN = affinity(units_BND, self.bf16)
        looked_BN1 = affinity_BNN @ attention_BN[..., None].sqrt()
        spread_BNT = affinity_BNN @ peak_to_one(tagged.along(units_BND, self.class_maps.weight))
        return peak_to_one(spread_BNT * looked_BN1**self.config.attention_power) * tagged.there_BT[:, None]

    @torch.no_grad()
    def targets(self, stage: int, units_BND: Tensor, attention_BN: Tensor, tagged: Tagged) -> Tensor:
        """B, N, L."""
        if stage == 1:
            seeds_BNT = self.seeds(units_BND, attention_BN, tagged)
            return seed_targets(seeds_BNT, self.config.low_threshold, self.config.high_threshold)
        (labels_BL, there_BL), last = tagged.with_background(), self.teacher[-1]
        logits_BNL = self.teacher[:-1](DECODER_GAIN * units_BND) @ last.get_parameter("weight")[labels_BL].mT
        levels_BL = last.get_parameter("bias")[labels_BL].masked_fill(there_BL == 0, -torch.inf)
        believed_BNL = (logits_BNL + levels_BL[:, None]).softmax(dim=-1)
        return functional.normalize((affinity(units_BND, self.bf16) @ believed_BNL).square(), p=1, dim=-1)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        tokens_BND, stage = batch.inputs, batch.step // self.stage_steps
        count = tokens_BND.shape[1] - 1
        noise_BN, noise_BD = batch.noise(count + len(self.centre_D)).split([count, len(self.centre_D)], dim=1)
        drawn_BN = 1 + noise_BN.topk(min(self.config.patches, count), dim=1).indices
        patches_BND = tokens_BND[torch.arange(len(drawn_BN), device=drawn_BN.device)[:, None], drawn_BN]
        units_BND = units(patches_BND, self.centre_D)

        tag_logits = self._tag_logits(tokens_BND[:, 0], units_BND)
        maps, classes = (functional.binary_cross_entropy_with_logits(logits, batch.tags_BC) for logits in tag_logits)
        if stage == 0:  # DDP waits for a gradient of every parameter.
            masks = 0 * self.decoder(units_BND[0, 0]).sum()
        else:
            tagged = Tagged.of(batch.tags_BC, max(batch.tag_counts))
            targets_BNL = self.targets(stage, units_BND, patches_BND[..., -1], tagged)
            logits_BNK = self.decoder(DECODER_GAIN * dropout(units_BND, DROPOUT, noise_BD[:, None]))
            own_BNL = tagged.with_background().labels_BT[:, None].expand_as(targets_BNL)
            masks = -(targets_BNL * logits_BNK.log_softmax(dim=-1).gather(2, own_BNL)).sum(dim=-1).mean()
        return {"loss": maps + classes + masks, "loss_maps": maps, "loss_class": classes, "loss_segmentation": masks}

    def predict(self, inputs: Tensor, tags_BC: Tensor | None = None) -> Prediction:
        return self.predict_on(inputs, (math.isqrt(inputs.shape[1] - 1),) * 2, tags_BC)

    def predict_on(self, inputs: Tensor, grid: tuple[int, int], tags_BC: Tensor | None) -> Prediction:
        """Without tags, the model's own guess at the image's classes damps the others."""
        units_BND = units(inputs[:, 1:], self.centre_D)
        believed_BNK = self.decoder(DECODER_GAIN * units_BND).softmax(dim=-1)
        believed_BNK = (believed_BNK + affinity(units_BND, self.bf16) @ believed_BNK) / 2
        logits_BC = torch.stack(self._tag_logits(inputs[:, 0], units_BND)).mean(dim=0)
        if tags_BC is None:
            gate_BC = (logits_BC.sigmoid() / SURE).clamp(max=1) ** self.config.damping
            gate_B1K = functional.pad(gate_BC, (1, 0), value=1)[:, None]
            believed_BNK = functional.normalize(believed_BNK * gate_B1K, p=1, dim=-1)
        maps_BKHW = believed_BNK.mT.unflatten(2, grid)
        return Prediction(maps_BKHW, logits_BC.sigmoid(), logits_BC, inputs[:, 0, :-1], units_BND.unflatten(1, grid))

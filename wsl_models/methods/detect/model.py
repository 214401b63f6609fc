"""Each class's map, from the evidence that suits it. B batch, N patches, D width, C classes, K is 1 + C."""

import functools
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from wsl_models.features.shaped import Grid, grid_of, last_layer
from wsl_models.inference.prediction import Prediction
from wsl_models.instances.usual import UsualObjects
from wsl_models.methods.detect import choice
from wsl_models.methods.detect.config import DetectConfig
from wsl_models.methods.detect.detail import Details, as_probability
from wsl_models.methods.detect.sample import PHOTOS_A_READ, Sample
from wsl_models.methods.detect.subject import Subjects
from wsl_models.runtime.distributed import global_sum
from wsl_models.training.batches import Batch, Batches
from wsl_models.training.model import TrainableModel

PRESENT = 0.3
"""With no tags, a detail that is less likely than this is not there."""
DETAIL_RATE_FACTOR, DETAIL_DECAY = 5, 0.3


class Detector(TrainableModel):
    is_detail_C: Tensor
    is_unclear_C: Tensor

    def __init__(self, config: DetectConfig, width: int, classes: int, bf16: bool = False) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("is_detail_C", torch.zeros(classes))
        self.register_buffer("is_unclear_C", torch.zeros(classes))
        self.subjects, self.details = Subjects(config, width, classes, bf16), Details(width, classes)
        self.usual = UsualObjects(width, classes)

    @functools.cached_property
    def detail_labels(self) -> list[int]:
        return [label for label, is_detail in enumerate(self.is_detail_C.tolist()) if is_detail]

    @torch.no_grad()
    def start(self, batches: Batches) -> None:
        """Each worker takes a share of the classes."""
        self.subjects.start(batches)
        sample, mine = Sample(batches), range(batches.classes)[batches.group.share(batches.classes)]
        self.details.standardise(pool := sample.pool())
        for some_BND in pool.tokens_BND.split(PHOTOS_A_READ):
            some_BND.copy_(self.details.as_units(some_BND))
        measured_C22 = self.is_detail_C.new_zeros(batches.classes, 2, 2)
        for label in mine:
            measured_C22[label] = choice.measure(label, sample, pool, self.subjects, self.details)
        measured_C22 = global_sum(measured_C22)
        if self.config.evidence == "auto":
            self.is_detail_C[:], self.is_unclear_C[:] = choice.choose_details(measured_C22, choice.has_untagged(pool))
        elif self.config.evidence == "detail":
            self.is_detail_C[:] = measured_C22[:, 0, 1] > 0
        self.details.fit([label for label in self.detail_labels if label in mine], sample, pool)
        for directions_CD in (self.details.cores_CD, self.details.extents_CD, self.details.regions_CD):
            directions_CD.copy_(global_sum(directions_CD))

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        rate = learning_rate * DETAIL_RATE_FACTOR
        return [
            *self.subjects.parameter_groups(learning_rate),
            {"params": [self.details.looks_CD], "lr": rate, "weight_decay": DETAIL_DECAY},
            {"params": [self.details.levels_C2], "lr": rate, "weight_decay": 0},
        ]

    def rate_factor(self, step: int, steps: int) -> float:
        return self.subjects.rate_factor(step, steps)

    def after_step(self, step: int) -> None:
        self.subjects.after_step(step)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        labels = self.detail_labels
        # DDP waits for a gradient of every parameter.
        losses = {"loss": 0 * torch.stack([p.sum() for p in self.parameters() if p.requires_grad]).sum()}
        if len(labels) < len(self.is_detail_C):
            tags_BC = batch.tags_BC * (1 - self.is_detail_C)
            found = self.subjects(replace(batch, inputs=last_layer(batch.inputs), tags_BC=tags_BC))
            losses = found | {"loss": losses["loss"] + found["loss"]}
        if labels:
            logits_BC = self.details(batch.inputs[:, 1:], labels)[1]
            presence = functional.binary_cross_entropy_with_logits(logits_BC, batch.tags_BC[:, labels])
            losses |= {"loss": losses["loss"] + presence, "loss_detail": presence}
        return losses

    def predict(self, inputs: Tensor, tags_BC: Tensor | None = None) -> Prediction:
        """Of photos that have one shape."""
        return self.predict_on(inputs, grid_of(inputs), tags_BC)

    def predict_on(self, inputs: Tensor, grid: Grid, tags_BC: Tensor | None) -> Prediction:
        inputs, labels = inputs[:, : 1 + grid[0] * grid[1]], self.detail_labels
        found = self.subjects.predict_on(last_layer(inputs), grid, tags_BC)
        familiar_B1 = self.subjects.guide.is_familiar(last_layer(inputs))[:, None]
        maps_BKHW, logits_BC, extents_BCHW = found.maps_BKHW.clone(), found.logits_BC.clone(), None
        if tags_BC is None:
            maps_BKHW[:, 1:] *= familiar_B1[..., None, None]
        if labels:
            scores_BNC, logits_BC[:, labels] = self.details(inputs[:, 1:], labels)
            cores_BNC = as_probability(scores_BNC)
            there_BC = (logits_BC.sigmoid() > PRESENT) & familiar_B1 if tags_BC is None else tags_BC
            cores_BCHW = (cores_BNC * there_BC[:, None, labels]).mT.unflatten(2, grid)
            maps_BKHW[:, 1:] *= 1 - self.is_detail_C[:, None, None]
            maps_BKHW = functional.normalize(maps_BKHW, p=1, dim=1) * (1 - cores_BCHW.amax(dim=1, keepdim=True))
            maps_BKHW[:, [label + 1 for label in labels]] = cores_BCHW
            extents_BCHW = torch.zeros_like(maps_BKHW[:, 1:])
            extents_BCHW[:, labels] = self.details.extents(inputs[:, 1:], grid, labels, cores_BNC)
        maps_BKHW = functional.normalize(maps_BKHW, p=1, dim=1)
        return found._replace(
            maps_BKHW=maps_BKHW, classes_BC=logits_BC.sigmoid(), logits_BC=logits_BC, extents_BCHW=extents_BCHW
        )

"""Classes that name a photo's subject: TriLite's guide seeds `segment`'s decoder.

B batch, N patches, D width, C classes, T the most tags on a photo.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from data_prep.storage.local_copy import Download
from data_prep.storage.row_files import Rows
from wsl_models.features.inputs import Inputs
from wsl_models.features.patches import affinity, peak_to_one, whitening
from wsl_models.features.shaped import last_layer
from wsl_models.methods.detect.config import DetectConfig
from wsl_models.methods.detect.sample import some_patches
from wsl_models.methods.segment.model import Segmenter
from wsl_models.methods.trilite.guide import FITTING_ATTENTION, Guide, inside_of
from wsl_models.training.batches import Batch, Batches
from wsl_models.training.tagged import Tagged

RIVALRY = 8
"""How sharply a patch goes to the likest of its photo's classes."""
RIVAL_SHRINKAGE = 0.3


class SharingGuide(Guide):
    """A guide whose classes share out a photo that has several."""

    rivals_CD: Tensor
    """From the other classes' objects to each class's own."""

    def __init__(self, width: int, classes: int, bf16: bool) -> None:
        super().__init__(width, classes, bf16)
        self.register_buffer("rivals_CD", torch.zeros(classes, width))

    def maps(self, units_BND: Tensor, attention_BN: Tensor, tagged: Tagged, power: float) -> tuple[Tensor, Tensor]:
        """Each tag's map, and its share of each patch."""
        affinity_BNN, there_B1T = affinity(units_BND, self.bf16), tagged.there_BT[:, None]
        along_BNT = tagged.along(units_BND, self.directions_CD) - self.levels_C[tagged.labels_BT][:, None]
        evidence_BNT = affinity_BNN @ peak_to_one(along_BNT)
        maps_BNT = peak_to_one(evidence_BNT * (affinity_BNN @ attention_BN[..., None].sqrt()) ** power)
        claims_BNT = RIVALRY * peak_to_one(affinity_BNN @ tagged.along(units_BND, self.rivals_CD))
        return maps_BNT * there_B1T, claims_BNT.masked_fill(there_B1T == 0, -1e4).softmax(dim=2) * there_B1T

    def seeds(self, units_BND: Tensor, attention_BN: Tensor, tagged: Tagged, power: float) -> Tensor:
        maps_BNT, shares_BNT = self.maps(units_BND, attention_BN, tagged, power)
        return maps_BNT * shares_BNT / shares_BNT.amax(dim=2, keepdim=True).clamp(min=1e-6)

    def _class_sums(self, first: bool, batch: Batch) -> Tensor:
        if first:
            return super()._class_sums(first, batch)
        units_BND, tags_BC = self.centred(batch.inputs), batch.tags_BC
        tagged = Tagged.of(tags_BC, max(batch.tag_counts))
        maps_BNT, shares_BNT = self.maps(units_BND, batch.inputs[:, 1:, -1], tagged, FITTING_ATTENTION)
        inside_BNT = inside_of(maps_BNT.mT.flatten(0, 1)).unflatten(0, tagged.labels_BT.shape).mT * shares_BNT
        objects_BTD = functional.normalize(inside_BNT, p=1, dim=1).mT @ units_BND
        classes_BTC = functional.one_hot(tagged.labels_BT, tags_BC.shape[1]).float()
        objects_CD = torch.einsum("btc,btd->cd", classes_BTC, objects_BTD)
        outside_B1N = functional.normalize((1 - inside_BNT.sum(dim=2)).square(), p=1, dim=1)[:, None]
        look_B1D = functional.normalize(batch.inputs[:, :1, :-1], dim=2)
        each_B3D = torch.cat([outside_B1N @ units_BND, look_B1D, torch.ones_like(look_B1D)], dim=1)
        return torch.cat([objects_CD[None], torch.einsum("bc,bkd->kcd", tags_BC, each_B3D)])

    def _after_round(self, object_CD: Tensor, moments: Tensor) -> None:
        apart_CD = object_CD - object_CD.mean(dim=0)
        self.rivals_CD.copy_(apart_CD @ whitening(moments[0], moments[1:], RIVAL_SHRINKAGE).float())


@dataclass(frozen=True)
class _Thinned:
    """Inputs with the last layer of a few patches."""

    inputs: Inputs
    patches: int

    def downloads(self, rows: Rows, epoch: int) -> list[Download]:
        return self.inputs.downloads(rows, epoch)

    def load(self, rows: Rows, epoch: int) -> Tensor:
        return self.inputs.load(rows, epoch)

    def finish(self, loaded: Tensor) -> Tensor:
        tokens_BND = last_layer(self.inputs.finish(loaded))
        return torch.cat([tokens_BND[:, :1], some_patches(tokens_BND[:, 1:], self.patches)], dim=1)


class Subjects(Segmenter):
    def __init__(self, config: DetectConfig, width: int, classes: int, bf16: bool) -> None:
        super().__init__(config, width, classes, bf16)
        self.guide = SharingGuide(width, classes, bf16)

    def start(self, batches: Batches) -> None:
        thinned = _Thinned(batches.inputs, self.config.patches)
        self.guide.fit(Batches(batches.split, batches.classes, thinned, batches.order, batches.group))
        self.centre_D.copy_(self.guide.centre_D)

    def seeds(self, units_BND: Tensor, attention_BN: Tensor, tagged: Tagged) -> Tensor:
        return self.guide.seeds(units_BND, attention_BN, tagged, self.config.attention_power)

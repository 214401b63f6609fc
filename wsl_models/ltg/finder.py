"""LTG's objects, from one square view at the training size. B batch, N patches, D width, H and W the patch grid."""

from torch import Tensor

from wsl_models.backbone import normalised
from wsl_models.finder import Finder, Reading
from wsl_models.ltg.config import LtgConfig
from wsl_models.ltg.model import Ltg


class LtgFinder(Finder[LtgConfig, Ltg]):
    @property
    def side(self) -> int:
        return self.card.config.crop

    def read(self, inputs: Tensor, tags_BC: Tensor | None) -> Reading:
        patches_BDHW = self.model.encode(normalised(inputs, self.model.info), for_cams=False).patches_BDHW
        classes_BC = self.model.classifier(patches_BDHW.amax(dim=(2, 3), keepdim=True)).flatten(1).sigmoid()
        patches_BND = patches_BDHW.flatten(2).mT
        maps = self.model.decode(patches_BDHW).softmax(dim=1)
        return Reading(maps, classes_BC, patches_BND - patches_BND.mean(dim=1, keepdim=True))

"""TriLite's objects: its one foreground map, under the class that the photo shows. S patches a side."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from data_prep.geometry import Size
from wsl_models.finder import ClassMap, FrozenFinder, Photo, Reading
from wsl_models.patches import stretch, units
from wsl_models.refine import half, refine_to_photo, resize
from wsl_models.trilite.config import TriLiteConfig
from wsl_models.trilite.model import TriLite

EDGE_SIDE = 112


def _stretched(scores_1HW: Tensor) -> Tensor:
    return stretch(scores_1HW.flatten(1)).view_as(scores_1HW)


def to_edges(photo: Photo, foreground_SS: Tensor) -> Tensor:
    """Draw in the halo of about a patch that surrounds an object, which matters most to a small one's box."""
    enlarged = functional.interpolate(foreground_SS[None, None], (EDGE_SIDE,) * 2, mode="bicubic")[0]
    return _stretched(refine_to_photo(photo, (EDGE_SIDE,) * 2, enlarged, dilations=(1, 2, 4, 8), rounds=3))[0]


class TriLiteFinder(FrozenFinder[TriLiteConfig, TriLite]):
    maps_meaning = "The foreground, the background and, with three, what is ambiguous"

    def read(self, inputs: Tensor, tags_BC: Tensor | None) -> Reading:
        maps_BRSS, logits_BC = self.model.predict(inputs, tags_BC)
        if guide := self.model.guide:
            classes_BC = logits_BC.softmax(dim=1) * guide.is_familiar(inputs)[:, None]
            return Reading(maps_BRSS, classes_BC, guide.centred(inputs))
        return Reading(
            maps_BRSS, logits_BC.softmax(dim=1), units(inputs[:, 1:], inputs[:, 1:, :-1].mean(dim=1, keepdim=True))
        )

    def class_maps(self, photo: Photo, size: Size, one: Reading, tags: Sequence[int] | None) -> Iterator[ClassMap]:
        """Of several known tags, the map goes to the likeliest."""
        candidates = one.classes_BC.nonzero()[:, 0] if tags is None else torch.tensor(tags, dtype=torch.long)
        if len(candidates):
            label = int(candidates[one.classes_BC[candidates].argmax()])
            coarse = to_edges(photo, one.maps_BKSS[0])[None]
            scores = _stretched(resize(refine_to_photo(photo, half(size), coarse, (1, 2, 4), rounds=3), size[::-1]))
            yield ClassMap(
                label, scores[0].numpy(), self.thresholds["map"], 1 if tags else float(one.classes_BC[label])
            )

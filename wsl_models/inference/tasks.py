"""The two kinds of maps, and how each is fitted to its photo. Scores and objects both come from these."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_prep.geometry import Size
from wsl_models.config import RunConfig
from wsl_models.features.patches import min_max_scale
from wsl_models.inference.pipeline import WORKING_SIDE, ClassMap, Photo, Pipeline
from wsl_models.inference.prediction import Prediction
from wsl_models.inference.refine import as_image, refine, resize
from wsl_models.training.model import TrainableModel

FAINT = 0.05
"""A class whose probability stays under this is not worth refining."""


class LocalizationPipeline[Config: RunConfig, Model: TrainableModel](Pipeline[Config, Model]):
    """The first map is the foreground, whatever its class. The model's threshold is `thresholds["map"]`."""

    map_names: tuple[str, ...] = ("foreground",)
    maps_meaning = "The foreground"
    refining_side = 112

    def foreground(self, photo: Photo | None, one: Prediction) -> Tensor:
        """From 0 to 1. Refining draws in a halo of about a patch, which matters most to a small object's box."""
        scores_1HW, size = one.maps_BKHW[:1], (self.refining_side,) * 2
        if photo is not None and self.spec.config.refines:
            scores_1HW = functional.interpolate(scores_1HW[None], size, mode="bicubic")[0]
            scores_1HW = refine(as_image(photo, size, scores_1HW), scores_1HW, dilations=(1, 2, 4, 8), rounds=3)
        return _scaled(scores_1HW)[0]

    def class_maps(
        self, photo: Photo | None, size: Size, one: Prediction, tags: Sequence[int] | None
    ) -> Iterator[ClassMap]:
        """The map goes to the likeliest class. It is enlarged as the WSOL protocol enlarges it."""
        candidates = one.classes_BC.nonzero()[:, 0] if tags is None else torch.tensor(tags, dtype=torch.long)
        if len(candidates):
            label = int(candidates[one.logits_BC[candidates].argmax()])
            enlarged = functional.interpolate(self.foreground(photo, one)[None, None], size[::-1], mode="bicubic")[0]
            certainty = 1 if tags else float(one.classes_BC[label])
            yield ClassMap(label, _scaled(enlarged)[0].numpy(), self.thresholds["map"], certainty)


def _scaled(scores_1HW: Tensor) -> Tensor:
    return min_max_scale(scores_1HW.flatten(1)).view_as(scores_1HW)


class SegmentationPipeline[Config: RunConfig, Model: TrainableModel](Pipeline[Config, Model]):
    """A pixel is of the class whose map is highest there. With tags, only their maps and the background's count."""

    maps_meaning = "The probability of the background, then of each class"
    refining_side = WORKING_SIDE // 4

    def fit_to_photo(self, photo: Photo | None, size: Size, *stacks: Tensor) -> list[Tensor]:
        """Each stack of maps at this size. Refining is at half of it, and its cost is shared by the stacks."""
        if photo is not None and self.spec.config.refines:
            half = max(size[0] // 2, 1), max(size[1] // 2, 1)
            maps_KHW = torch.cat([resize(stack, half[::-1]) for stack in stacks])
            refined_KHW = refine(as_image(photo, half, maps_KHW), maps_KHW)
            stacks = maps_KHW.lerp_(refined_KHW, getattr(self.spec.config, "refined_share", 1)).split(
                list(map(len, stacks))
            )
        return [stack if stack.shape[1:] == size[::-1] else resize(stack, size[::-1]) for stack in stacks]

    def class_maps(
        self, photo: Photo | None, size: Size, one: Prediction, tags: Sequence[int] | None
    ) -> Iterator[ClassMap]:
        """For each class, its share against the best other, so that over a half is where it wins. A tag always wins."""
        seen = (one.maps_BKHW[1:].amax(dim=(1, 2)) > FAINT).nonzero()[:, 0].tolist() if tags is None else list(tags)
        if not seen:
            return
        maps_KHW = self.fit_to_photo(photo, size, one.maps_BKHW[[0, *(label + 1 for label in seen)]])[0].numpy()
        for at, label in enumerate(seen, start=1):
            scores = maps_KHW[at] / (maps_KHW[at] + np.delete(maps_KHW, at, axis=0).max(axis=0) + 1e-30)
            faint = tags is not None and scores.max() <= 0.5
            yield ClassMap(label, scores, 0.75 * scores.max() if faint else 0.5, 1)

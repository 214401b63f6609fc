"""A trained model with its preprocessing: the one way from images to maps. B batch, H and W pixels, C classes."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from data_prep.dataset.reader import Split
from data_prep.exports.instances import Instance, outline
from data_prep.exports.labels import LabelledPhoto, LabelStore
from data_prep.geometry import Size, fit
from data_prep.images import checked_pixels
from data_prep.parallel import thread_map
from data_prep.sources.annotations.corrections import Correction
from data_prep.storage import Location
from data_prep.storage.row_files import Rows
from wsl_models.config import RunConfig
from wsl_models.context import RunContext
from wsl_models.features.inputs import in_parts
from wsl_models.features.views import resized
from wsl_models.inference.prediction import Prediction
from wsl_models.inference.refine import resize
from wsl_models.inference.regions import Scores, regions
from wsl_models.runtime.compiling import compile_failure
from wsl_models.runtime.devices import Precision
from wsl_models.runtime.process import keep_freed_memory
from wsl_models.spec import ModelSpec
from wsl_models.training.batches import multi_hot
from wsl_models.training.checkpoint import Checkpoint
from wsl_models.training.model import TrainableModel

Photo = NDArray[np.uint8]
Views = list[Tensor]
"""A batch's inputs to the model, at each of the pipeline's sizes."""
Labeller = Callable[[int, Prediction], list[Instance]]
"""Finds the objects in a row of a split, with its tags known."""
Relabel = Callable[[LabelledPhoto], LabelledPhoto]
WORKING_SIDE = 640
"""Masks and objects of larger photos are worked out at this size, and then enlarged."""


class Lessons(NamedTuple):
    """What a round of corrections starts from."""

    corrections: Mapping[int, Correction]
    labelled: LabelStore
    """The run's own labels."""
    kept: Location
    """What its `labeller` kept."""
    taught: Checkpoint
    """For what is learnt."""


class ClassMap(NamedTuple):
    label: int
    scores: Scores
    threshold: float
    certainty: float


@dataclass
class Pipeline[Config: RunConfig, Model: TrainableModel](ABC):
    spec: ModelSpec[Config]
    model: Model
    thresholds: dict[str, float]
    device: torch.device
    precision: Precision
    maps_meaning: ClassVar[str]
    refining_side: ClassVar[int]
    """A photo decoded for this side has enough detail to refine maps with."""
    batch_size = 1
    """Only photos with the same input sizes can share a batch."""
    frozen_parameters = 0
    """Those that it uses outside its model."""

    def __post_init__(self) -> None:
        keep_freed_memory()
        compile_failure(self.device)

    @property
    @abstractmethod
    def side(self) -> int:
        """The longest that an input can have."""

    @property
    def decoding_side(self) -> int:
        """A photo decoded for this side has all the detail that its objects need."""
        return self.side

    def input_sizes(self, size: Size) -> list[Size]:
        """What a photo of this size is resized to, the smallest first."""
        return [fit(size, self.side)]

    def encode(self, images_BHW3: Tensor) -> Tensor:
        """From 8-bit images to the model's inputs."""
        return images_BHW3.to(self.device)

    def encoder(self) -> nn.Module:
        """`encode` as plain torch, for export."""
        return nn.Identity()

    def predict_traceably(self, inputs: Tensor, size: Size) -> Prediction:
        """From what `encoder` gives for images of this size."""
        return self.model.predict(inputs)

    @classmethod  # noqa: B027
    def fetch(cls, spec: ModelSpec[Config]) -> None:
        """Download what finding objects needs beside the backbone, so that a failure comes before the work."""

    def evidence(self) -> list[str]:
        """For each class, what the model goes by, if it chose."""
        return []

    def _resized(self, photos: Sequence[Photo]) -> list[Tensor]:
        sizes = self.input_sizes((photos[0].shape[1], photos[0].shape[0]))
        return [torch.from_numpy(np.stack([resized(photo, *size) for photo in photos])) for size in sizes]

    def photo_views(self, photos: Sequence[Photo]) -> Views:
        return list(map(self.encode, self._resized(photos)))

    def split_views(self, context: RunContext, split: Split, rows: Rows, store: bool) -> Iterator[Views]:
        """The same for stored images, read ahead. With `store`, every worker must call it, even one with no rows."""

        def load(some: Rows) -> list[Tensor]:
            return self._resized([checked_pixels(split.image(row), self.side) for row in some.tolist()])

        batches = thread_map(load, in_parts(rows, self.batch_size, split.downloads), context.group.loaders)
        return (list(map(self.encode, images)) for images in batches)

    def with_tags(self, batches: Iterable[Views], split: Split, rows: Rows) -> Iterator[tuple[Views, Tensor]]:
        at = 0
        for views in batches:
            tags = torch.from_numpy(split.tags(rows[at : (at := at + len(views[0]))]))
            yield views, multi_hot(tags.to(self.device), len(self.spec.classes))

    @torch.no_grad()
    def predict(self, views: Views, tags_BC: Tensor | None = None) -> Prediction:
        """The maps are the mean over the views, and the rest is the largest view's."""
        *smaller, last = (self.model.predict(inputs, tags_BC) for inputs in views)
        maps = [last.maps_BKHW, *(resize(one.maps_BKHW, last.maps_BKHW.shape[2:]) for one in smaller)]
        return last._replace(maps_BKHW=torch.stack(maps).mean(dim=0)) if smaller else last

    def photo_to_refine_with(self, split: Split, row: int) -> Photo | None:
        return checked_pixels(split.image(row), self.refining_side) if self.spec.config.refines else None

    def photo_for_objects(self, split: Split, row: int) -> Photo | None:
        return self.photo_to_refine_with(split, row)

    def split_predictions(self, context: RunContext, split: Split, rows: Rows) -> Iterator[Prediction]:
        """One for each row, on the host, with its tags known. Every worker must call it."""
        batches = self.with_tags(self.split_views(context, split, rows, store=True), split, rows)
        return (one for views, tags_BC in batches for one in self.predict(views, tags_BC).cpu().each())

    def row_prediction(self, context: RunContext, split: Split, row: int, tags: Sequence[int]) -> Prediction:
        """With any tags, and with no cache."""
        (views,) = self.split_views(context, split, np.array([row]), store=False)
        tags_BC = multi_hot(torch.tensor([[-1, *tags]], device=self.device), len(self.spec.classes))
        return next(self.predict(views, tags_BC).cpu().each())

    def labeller(
        self, context: RunContext, split: Split, scratch: Location, kept: Location, save: Callable[[], None]
    ) -> Labeller:
        """Every worker must call it. It may first learn from the split, with files in `scratch`, and `save` that.

        It leaves in `kept` what a round of corrections will need.
        """

        def objects(row: int, one: Prediction) -> list[Instance]:
            size, tags, *_ = split.truth(row)
            return self.objects(self.photo_for_objects(split, row), size, one, tags)

        return objects

    def learn(self, context: RunContext, split: Split, rows: Rows, lessons: Lessons) -> Iterator[Relabel]:
        """Learn from corrections, if this method can. Every worker must call it, and gets a function for each row."""
        return itertools.repeat(lambda photo: photo, len(rows))

    def recall(self, taught: Checkpoint) -> None:  # noqa: B027
        """Go by what `learn` stored."""

    @classmethod
    def learns(cls, spec: ModelSpec[Config]) -> bool:
        return False

    def masks_in(
        self, photo: Photo | None, size: Size, boxes: Sequence[Sequence[float]]
    ) -> Iterator[NDArray[np.bool_]]:
        """For boxes in the pixels of the upright original, masks of its shape. With no SAM, each is its whole box."""
        for x0, y0, x1, y1 in boxes:
            inside = np.zeros(size[::-1], bool)
            inside[int(y0) : math.ceil(y1), int(x0) : math.ceil(x1)] = True
            yield inside

    @abstractmethod
    def class_maps(
        self, photo: Photo | None, size: Size, one: Prediction, tags: Sequence[int] | None
    ) -> Iterator[ClassMap]:
        """A map of this size for each class that is tagged or, with no tags, that may be there."""

    def objects(
        self, photo: Photo | None, size: Size, one: Prediction, tags: Sequence[int] | None = None
    ) -> list[Instance]:
        """The most certain first, in the pixels of the upright original, whose size is given."""
        found = [
            outline(region.inside, size, label, round(certainty * region.certainty, 4))
            for label, scores, threshold, certainty in self.class_maps(photo, fit(size, WORKING_SIDE), one, tags)
            for region in regions(scores, threshold, None if one.features_BHWD is None else one.features_BHWD.numpy())
        ]
        return sorted(found, key=lambda item: -item.score)

"""How `detect`'s maps become objects."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from data_prep.dataset.reader import Split
from data_prep.events import with_progress
from data_prep.exports.instances import Instance
from data_prep.exports.labels import LabelledPhoto
from data_prep.geometry import Size, fit
from data_prep.images import checked_pixels
from data_prep.storage import Location
from data_prep.storage.checked import read_checked, write_checked
from data_prep.storage.row_files import Rows
from wsl_models.context import RunContext
from wsl_models.features.shaped import TwoDepthBackbone, grid_for, grid_of
from wsl_models.inference.pipeline import WORKING_SIDE, Labeller, Lessons, Photo, Relabel, Views
from wsl_models.inference.prediction import Prediction
from wsl_models.inference.refine import resize
from wsl_models.inference.regions import bridged
from wsl_models.inference.tasks import SegmentationPipeline
from wsl_models.instances import MASK_SIDE, Choice, drawn, sam, shortlist_of, stored
from wsl_models.instances.evidence import PIXELS_A_PATCH, Evidence, Map, resampled
from wsl_models.instances.proposals import Mask, Proposal, propose
from wsl_models.instances.taught import Taught
from wsl_models.instances.usual import Places, UsualObjects, example_photos
from wsl_models.methods.detect.config import DetectConfig
from wsl_models.methods.detect.model import Detector
from wsl_models.methods.detect.teaching import rows_to_learn_from, teach
from wsl_models.methods.frozen import ShapedPipeline
from wsl_models.runtime.distributed import core_map, global_sum
from wsl_models.spec import ModelSpec
from wsl_models.training.checkpoint import Checkpoint

CLOSE_UP_SIDE = 1024
"""Close-ups come from a photo decoded for this side, which leaves it at least twice as many pixels."""


class DetectPipeline(ShapedPipeline[DetectConfig, Detector], SegmentationPipeline[DetectConfig, Detector]):
    backbone_type = TwoDepthBackbone

    def __post_init__(self) -> None:
        super().__post_init__()
        name = self.spec.config.sam
        self.sam = sam.Sam(name, self.device, self.precision) if name else None
        self.taught: Taught | None = None

    @classmethod
    def fetch(cls, spec: ModelSpec[DetectConfig]) -> None:
        if spec.config.sam:
            sam.fetch_folder(spec.config.sam)

    def evidence(self) -> list[str]:
        each = zip(self.model.is_detail_C.tolist(), self.model.is_unclear_C.tolist(), strict=True)
        return ["detail" if detail else "unclear" if unclear else "subject" for detail, unclear in each]

    @property
    def decoding_side(self) -> int:
        return max(self.side, CLOSE_UP_SIDE)

    def photo_for_objects(self, split: Split, row: int) -> Photo | None:
        return (
            checked_pixels(split.image(row), self.decoding_side) if self.sam else super().photo_for_objects(split, row)
        )

    def _maps(self, photo: Photo, size: Size, one: Prediction, tags: Sequence[int] | None) -> Iterator[Evidence]:
        """Of the classes that are there. Only subjects are fitted to the photo's edges, which would erase a speck."""
        assert one.features_BHWD is not None
        height, width = (PIXELS_A_PATCH * side for side in one.maps_BKHW.shape[1:])

        def maps(photo: Photo | None, size: Size) -> dict[int, Map]:
            each = self.class_maps(photo, size, one, tags)
            return {label: scores * np.float32(0.5 / max(half, 1e-30)) for label, scores, half, _ in each}

        refined = functools.cache(lambda: maps(photo, fit(size, WORKING_SIDE)))
        for label, scores in maps(None, (width, height)).items():
            certainty = 1 if tags else float(one.classes_BC[label])
            if scores.max() <= 0.5:
                continue
            if one.extents_BCHW is not None and label in self.model.detail_labels:
                extent = resize(one.extents_BCHW[label, None], (height, width))[0].numpy()
                yield Evidence(label, scores, extent, certainty)
            else:
                fine = resampled(refined()[label], fit(size, WORKING_SIDE // 2))
                yield Evidence(label, bridged(scores, 0.5, one.features_BHWD.numpy()), None, certainty, fine)

    def _choices(
        self, photo: Photo, size: Size, one: Prediction, tags: Sequence[int] | None, file: Location | None = None
    ) -> tuple[list[Proposal], list[Choice]]:
        """SAM's proposals are read from the file, and written there first if need be."""
        assert self.sam is not None
        assert one.features_BHWD is not None
        each = list(self._maps(photo, size, one, tags))
        if (data := read_checked(file) if file else None) is None:
            proposals = propose(self.sam, photo, each)
            if file:
                write_checked(file, data := stored.dumps(proposals))
        if data:
            proposals = stored.loads(data)
        usual = self.model.usual
        return proposals, [Choice.of(maps, proposals, one.features_BHWD, usual.of(maps.label)) for maps in each]

    def objects(
        self, photo: Photo | None, size: Size, one: Prediction, tags: Sequence[int] | None = None
    ) -> list[Instance]:
        if self.sam is None:
            return super().objects(photo, size, one, tags)
        assert photo is not None
        proposals, choices = self._choices(photo, size, one, tags)
        if self.taught is None or one.units_BHWD is None:
            return _instances(choices, size)
        return self.taught.objects(
            _instances(choices, size), shortlist_of(proposals, choices), one.units_BHWD, size, lambda: photo
        )

    def predict(self, views: Views, tags_BC: Tensor | None = None) -> Prediction:
        found = super().predict(views, tags_BC)
        return found._replace(units_BHWD=self._units(views)) if self.taught else found

    def _units(self, views: Views) -> Tensor:
        rows, columns = grid_of(views[-1])
        return self.model.details.units(views[-1][:, 1 : 1 + rows * columns]).reshape(len(views[-1]), rows, columns, -1)

    @classmethod
    def learns(cls, spec: ModelSpec[DetectConfig]) -> bool:
        return spec.config.sam is not None

    def recall(self, taught: Checkpoint) -> None:
        tensors, metadata = taught.load()
        self.taught = Taught(self.backbone.width, metadata["labels"]).to(self.device).eval()
        self.taught.load_state_dict(tensors)

    def learn(self, context: RunContext, split: Split, rows: Rows, lessons: Lessons) -> Iterator[Relabel]:
        labels, sample = rows_to_learn_from(lessons, seed := self.spec.config.seed)
        if not (labels and self.sam):
            if context.group.rank == 0:
                lessons.taught.folder.delete()
            return super().learn(context, split, rows, lessons)

        def units(some: Rows) -> Iterator[Tensor]:
            return (self._units(views)[0] for views in self.split_views(context, split, some, store=True))

        examples = units(sample if context.group.rank == 0 else sample[:0])
        if context.group.rank == 0:
            torch.manual_seed(seed)
            teach(
                taught := Taught(self.backbone.width, labels).to(self.device),
                lessons,
                sample,
                examples,
                seed,
                context.report,
            )
            lessons.taught.save(taught.state_dict(), {"labels": labels})
        context.group.barrier()
        self.recall(lessons.taught)
        return (functools.partial(self._relabel, context, split, lessons.kept, one) for one in units(rows))

    def _relabel(
        self, context: RunContext, split: Split, kept: Location, units_HWD: Tensor, photo: LabelledPhoto
    ) -> LabelledPhoto:
        assert self.taught is not None
        if not {*(photo.tags or ())} & {*self.taught.labels}:
            return photo
        pixels = functools.cache(lambda: checked_pixels(split.image(photo.row), self.decoding_side))
        if (data := read_checked(file := kept / f"{photo.row}.npz")) is None:
            one = self.row_prediction(context, split, photo.row, photo.tags or ())
            write_checked(
                file, data := stored.dump_shortlist(shortlist_of(*self._choices(pixels(), photo.size, one, photo.tags)))
            )
        objects = self.taught.objects(photo.objects, stored.load_shortlist(data), units_HWD, photo.size, pixels)
        return photo._replace(objects=objects)

    def masks_in(self, photo: Photo | None, size: Size, boxes: Sequence[Sequence[float]]) -> Iterator[Mask]:
        if self.sam is None or photo is None:
            return super().masks_in(photo, size, boxes)
        shares, grid = np.divide(boxes, size * 2), grid_for(size, self.spec.backbone.tokens(self.side) - 1)
        each = zip(drawn.proposals_in(self.sam, photo, list(shares), grid), shares, strict=True)
        return (drawn.within(proposal, box, fit(size, MASK_SIDE)) for proposal, box in each)

    def labeller(
        self, context: RunContext, split: Split, scratch: Location, kept: Location, save: Callable[[], None]
    ) -> Labeller:
        """A first round over some photos of each class finds its usual objects, which then help to choose."""
        if self.sam is None:
            return super().labeller(context, split, scratch, kept, save)
        examples = example_photos(split.tags(np.arange(len(split))), self.spec.config.seed)

        def choices(row: int, one: Prediction) -> tuple[list[Proposal], list[Choice]]:
            size, tags, *_ = split.truth(row)
            if not tags:
                return [], []
            photo = checked_pixels(split.image(row), self.decoding_side)
            return self._choices(photo, size, one, tags, scratch / f"{row}.npz" if row in examples else None)

        if not self.model.usual.weights_CK.any():
            self._find_usual(context, split, examples, lambda row, one: choices(row, one)[1])
            save()

        def objects(row: int, one: Prediction) -> list[Instance]:
            proposals, found = choices(row, one)
            if split.truth(row).tags:
                write_checked(kept / f"{row}.npz", stored.dump_shortlist(shortlist_of(proposals, found)))
            return _instances(found, split.truth(row).size)

        return objects

    def _find_usual(
        self, context: RunContext, split: Split, examples: Places, choices: Callable[[int, Prediction], list[Choice]]
    ) -> None:
        rows = np.array(sorted(examples))[context.group.share(len(examples))]
        each = zip(rows.tolist(), self.split_predictions(context, split, rows), strict=True)
        found = core_map(lambda item: (examples[item[0]], choices(*item)), each)
        usual = UsualObjects(self.spec.backbone.width, len(self.spec.classes))
        for places, some in with_progress(found, context.report, "Finding usual objects", len(examples), len(rows)):
            for choice in some:
                if (label := choice.evidence.label) in places:
                    usual.add(label, places[label], choice.examples)
        self.model.usual.load_state_dict({name: global_sum(own) for name, own in usual.to(self.device).named_buffers()})


def _instances(choices: Sequence[Choice], size: Size) -> list[Instance]:
    return sorted((found for choice in choices for found in choice.instances(size)), key=lambda found: -found.score)

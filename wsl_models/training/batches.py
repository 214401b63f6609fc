"""Training batches: inputs and tags, with no field that could hold a box or a mask."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from data_prep.order import Order, share
from data_prep.parallel import thread_map
from data_prep.reader import Split
from wsl_models.group import Group, global_sum
from wsl_models.tokens import CachedTokens, Inputs

STARTING_IMAGES = 1024


@dataclass(frozen=True)
class Batch:
    """One worker's part of a step's global batch."""

    inputs: Tensor
    tags_BC: Tensor
    """1 for each of an image's classes."""
    tag_counts: list[int]
    """The rows' sums, on the host, so that a step need not wait for the device to learn them."""
    seed: int
    step: int
    part: slice
    global_size: int

    def noise(self, *shape: int) -> Tensor:
        """Uniform noise for each sample, which follows from the seed and the step, and not from the rank."""
        seed = int(np.random.SeedSequence([self.seed, self.step]).generate_state(1)[0])
        generator = torch.Generator(self.inputs.device).manual_seed(seed)
        return torch.rand(self.global_size, *shape, generator=generator, device=self.inputs.device)[self.part]

    def pieces(self, size: int | None) -> list["Batch"]:
        """The batch in runs of at most `size` samples."""
        count, first = len(self.inputs), self.part.start
        return [
            replace(
                self,
                inputs=self.inputs[at:end],
                tags_BC=self.tags_BC[at:end],
                tag_counts=self.tag_counts[at:end],
                part=slice(first + at, first + end),
            )
            for at, end in itertools.pairwise([*range(0, count, size or count), count])
        ]


def multi_hot(tags_BT: Tensor, classes: int) -> Tensor:
    """Padded class indices as rows of 0 and 1."""
    return torch.zeros(len(tags_BT), classes + 1, device=tags_BT.device).scatter_(1, tags_BT + 1, 1.0)[:, 1:]


class Batches:
    def __init__(self, split: Split, classes: int, inputs: Inputs, order: Order, group: Group) -> None:
        self.split, self.classes, self.inputs, self.order, self.group = split, classes, inputs, order, group
        self.part = share(order.batch_size, group.rank, group.size)

    def __call__(self, steps: Iterable[int]) -> Iterator[Batch]:
        held = isinstance(self.inputs, CachedTokens) and self.inputs.resident is not None  # Threads would only cost.
        for step, loaded, tags in map(self._load, steps) if held else thread_map(self._load, steps, self.group.loaders):
            tags_BC = multi_hot(tags.to(self.group.device, non_blocking=True), self.classes)
            inputs, counts = self.inputs.finish(loaded), (tags >= 0).sum(dim=1).tolist()
            yield Batch(inputs, tags_BC, counts, self.order.seed, step, self.part, self.order.batch_size)

    def first_mean(self, measure: Callable[[Batch], Tensor], images: int = STARTING_IMAGES) -> Tensor:
        """The mean of a measure over the first images, on all workers. `measure` gives its sum over a batch."""
        steps = min(self.order.steps_per_epoch, math.ceil(images / self.order.batch_size))
        total = sum((measure(batch) for batch in self(range(steps))), torch.tensor(0))
        return global_sum(total) / (steps * self.order.batch_size)

    def _load(self, step: int) -> tuple[int, Tensor, Tensor]:
        rows = self.order.batch(step)[self.part]
        loaded = self.inputs.load(rows, step // self.order.steps_per_epoch)
        return step, self.group.staged(loaded), self.group.staged(torch.from_numpy(self.split.tags(rows)))

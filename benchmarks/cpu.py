"""Time each stage on this machine's CPU beside its baseline, and print the table.

python -m benchmarks.cpu SOURCE [--s3 s3://BUCKET/FOLDER] [--only STAGE ...]
"""

import argparse
import functools
import os
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from benchmarks import plain
from benchmarks.stages import Stages
from benchmarks.timing import Cost, Row, print_table, processor, race, run_wslab, seconds_of
from data_prep.dataset.reader import Dataset
from data_prep.packing.pack import pack
from data_prep.parallel import core_count, thread_map
from data_prep.storage import Location, locate
from data_prep.storage.s3 import S3Location
from wsl_models import backbone
from wsl_models.features.views import Augmentation, View
from wsl_models.metrics import boxes, protocol
from wsl_models.runtime.devices import precision_on
from wsl_models.runtime.process import claim_process

PLAIN_EPOCHS, PLAIN_TEST_SIZE = 30, 448
BATCH = 64


@dataclass
class Table:
    source: Path
    folder: Path
    s3: str | None

    @functools.cached_property
    def stages(self) -> Stages:
        dataset = pack(locate(self.source), locate(self.folder / "dataset"))
        return Stages(dataset, backbone.describe("dinov2"), locate(self.folder), torch.device("cpu"))

    @functools.cached_property
    def cold_run(self) -> list[Cost]:
        """Of `pack`, `train` and `eval`, in an empty workspace."""
        commands = [("pack", self.source, "d"), ("train", "trilite", "--data", "d", "--name", "a"), ("eval", "a")]
        return [run_wslab(*command, "--workspace", self.folder / "run") for command in commands]

    def cold(self) -> Iterator[Row]:
        stages, (dataset, info) = self.stages, (self.stages.dataset, self.stages.info)
        test, head = dataset.split(dataset.name_of("score")), plain.Head(info.width, len(dataset.class_names))
        learned, scored = plain.Photos(stages.split, BATCH, info), plain.Photos(test, 16, info, PLAIN_TEST_SIZE)
        training, testing = seconds_of(
            lambda: plain.train(head, plain.features(stages.plain_vit, learned, BATCH)),
            lambda: plain.count_hits(head, plain.features(stages.plain_vit, scored, 8), test),
            rounds=1,
        )
        baseline = PLAIN_EPOCHS * len(stages.split) * training / len(learned) + len(test) * testing / len(scored)
        seconds, peak = sum(cost.seconds for cost in self.cold_run), max(cost.peak_bytes for cost in self.cold_run)
        ours, met = f"{seconds:.0f} s, {peak / 1e9:.1f} GB", baseline / seconds >= 15 and peak < 3e9
        stage = "Cold: `pack`, `train trilite`, `eval`"
        yield Row(stage, f"{baseline / 60:.1f} min, scaled", ours, f"{baseline / seconds:.1f}x", "15x, 3 GB", met)

    def backbone(self) -> Iterator[Row]:
        stages, ours = self.stages, self.stages.method().backbone
        for side, count in ((224, 16), (448, 4)):
            images = View(side).load(stages.split, np.arange(count))
            baseline = functools.partial(stages.plain_vit.forward_features, backbone.normalised(images, stages.info))
            times = seconds_of(torch.no_grad()(baseline), functools.partial(ours, images), rounds=5)
            yield race(f"Backbone at {side}", count, times, times=3.5)

    def head(self) -> Iterator[Row]:
        steps, method = 100, self.stages.method()
        times = seconds_of(*self.stages.head_training(method, steps))
        yield race("Head training from the cache", steps * method.config.batch_size, times, times=2, rate=3000)

    def boxes(self) -> Iterator[Row]:
        """The maps are the backbone's attention, and an untrained head's, which are rougher."""
        stages, dataset, count = self.stages, self.stages.dataset, 24
        test = dataset.split(dataset.name_of("score"))
        tokens = stages.method().backbone(View(PLAIN_TEST_SIZE).load(test, np.arange(count))).float()
        rough = plain.Head(stages.info.width, 1)(tokens[..., :-1])[0].detach()
        truths = [boxes.frame_boxes(truth.boxes, truth.size) for truth in map(test.truth, range(count))] * 2
        maps = [protocol.normalise(one.numpy()) for one in (*tokens[:, 1:, -1].view_as(rough).sqrt(), *rough)]
        hits = {}

        def baseline() -> None:
            hits["plain"] = [plain.box_hits(one, true.tolist()) for one, true in zip(maps, truths, strict=True)]

        def ours() -> None:
            each = zip(map(protocol.to_levels, maps), truths, strict=True)
            hits["ours"] = [boxes.box_hits(levels, true)[:2] for levels, true in each]

        row = race("Box scoring at 200 thresholds, one core", len(maps), seconds_of(baseline, ours), times=5)
        same = np.array_equal(hits["plain"], hits["ours"])
        yield row._replace(result=f"{row.result}, {'the same' if same else 'OTHER'} counts", met=row.met and same)

    def ltg(self) -> Iterator[Row]:
        times = seconds_of(*self.stages.ltg_steps("deit_base_patch16_224", steps=1, batch_size=1), rounds=1)
        yield race("LTG step, ViT-B at 448", 1, times, times=3)

    def reading(self) -> Iterator[Row]:
        yield self._reading("local", self.stages.dataset)
        if self.s3:
            target = locate(self.s3) / uuid.uuid4().hex
            try:
                yield self._reading("S3", pack(locate(self.source), target))
            finally:
                target.delete()

    def _reading(self, where: str, dataset: Dataset) -> Row:
        """Every split once, to augmented and normalised batches. Nothing is kept from one round to the next."""
        splits, info = list(map(dataset.split, dataset.manifest.splits)), self.stages.info
        urls = [_url(dataset.location / shard.file) for split in splits for shard in split.shards]
        view, at_once = View(224, Augmentation(256, (0,))), self.stages.method().backbone.images_a_call(224)

        def ours() -> None:
            os.environ["WSLAB_CACHE_DIR"] = str(self.folder / uuid.uuid4().hex)
            fresh = map(dataset.split, dataset.manifest.splits)
            parts = [(s, np.arange(len(s))[at : at + BATCH]) for s in fresh for at in range(0, len(s), BATCH)]
            for images in thread_map(lambda part: view.load(*part), parts):
                for part in images.split(at_once):
                    backbone.normalised(part, info)

        times = seconds_of(lambda: sum(1 for _ in plain.shard_batches(urls, info, BATCH, core_count())), ours)
        return race(f"Reading shards into batches, {where}", len(dataset.index), times, times=2)

    def commands(self) -> Iterator[Row]:
        (photo := self.folder / "photo.jpg").write_bytes(self.stages.split.image(0))
        predict = ("predict", "a", photo, "--out", self.folder / "out", "--workspace", self.folder / "run")
        assert self.cold_run
        for stage, command, limit in (("`wslab --help`", ("--help",), 0.5), ("`predict` on one photo", predict, 8)):
            (seconds,) = seconds_of(functools.partial(run_wslab, *command))
            yield Row(stage, "", f"{seconds:.2f} s", "", f"{limit:g} s", seconds <= limit)


def _url(file: Location) -> str:
    """Stock webdataset has no s3://, so it gets a signed link, which it reads with curl."""
    if not isinstance(file, S3Location):
        return str(file)
    with file.client() as client:
        return str(client.generate_presigned_url("get_object", {"Bucket": file.bucket, "Key": file.key}))


def main() -> None:
    names = ["cold", "backbone", "head", "boxes", "ltg", "reading", "commands"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="JPEGs that `wslab pack` takes, with boxes in the scored split")
    parser.add_argument("--s3", help="a folder on S3 to write a copy to, for the row that reads from there")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    claim_process()
    with tempfile.TemporaryDirectory() as folder:
        table = Table(arguments.source, Path(folder), arguments.s3)
        hardware = (
            f"{processor()}, {'with' if precision_on(torch.device('cpu')) == 'bf16' else 'without'} bf16 instructions"
        )
        print_table(hardware, (row for name in arguments.only for row in getattr(table, name)()))


if __name__ == "__main__":
    main()

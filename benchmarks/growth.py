"""Time and memory of whole commands, at ten times the images and at 1,000 classes.

python -m benchmarks.growth [--images 2000] [--only trilite segment label]

The photos are drawn. Small sizes, and no SAM, keep the models from hiding what grows around them.
"""

import argparse
import contextlib
import io
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.sources import Sample, write_source
from benchmarks.timing import print_markdown, processor, run_wslab
from data_prep.geometry import Box
from orchestrator.commands.demo import CLASSES, SIDE, draw_scene

SETTINGS = "crop=56 test_size=56 epochs=5"
PACK, PREDICT = "pack source d", "predict a source/test --out out"
JOBS = {
    "trilite": (PACK, f"train trilite --data d --name a --no-score {SETTINGS}", "eval a", PREDICT),
    "segment": (PACK, f"train segment --data d --name a --no-score {SETTINGS}", PREDICT),
    "label": (f"label tags.csv --out out sam=none {SETTINGS}",),
}


def _samples(count: int, classes: int) -> list[Sample]:
    random, scenes = np.random.default_rng(0), []
    for at in range(100):
        Image.fromarray(draw_scene(CLASSES[at % len(CLASSES)], random)[0]).save(file := io.BytesIO(), "JPEG")
        scenes.append(file.getvalue())
    return [Sample(scenes[at % 100], at % classes, [Box(0, 0, SIDE / 2, SIDE / 2, 0)]) for at in range(count)]


def rows(job: str, images: int) -> Iterator[Sequence[str]]:
    for count, classes in ((images, 10), (10 * images, 10), (images, 1000)):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_source(Path("source"), train := _samples(count, classes), _samples(count // 4, classes))
            lines = (f"source/train/{at}.jpg,class {sample.tag}\n" for at, sample in enumerate(train))
            Path("tags.csv").write_text("image,tags\n" + "".join(lines))
            costs = [run_wslab(*command.split(), "--workspace", "workspace") for command in JOBS[job]]
        yield f"{count:,}", f"{classes:,}", *(f"{cost.seconds:.0f} s, {cost.peak_bytes / 1e9:.2f} GB" for cost in costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=2000, help="to train on at first; a quarter as many are tested")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    arguments = parser.parse_args()
    print(processor())
    for job in arguments.only:
        print(f"\n{job}\n")
        commands = (f"`{command.split()[0]}`" for command in JOBS[job])
        print_markdown(("Training images", "Classes", *commands), rows(job, arguments.images))


if __name__ == "__main__":
    main()

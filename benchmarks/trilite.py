"""Time TriLite beside the plain baseline, from a cold cache, with no Ray and no MLflow.

python -m benchmarks.trilite SOURCE [--device cuda] [--backbone FOLDER] [key=value ...]
"""

import argparse
import json
import tempfile
import time

import torch
from torchvision import transforms

from benchmarks import plain
from data_prep.pack import pack
from data_prep.parallel import core_count
from data_prep.reader import Dataset
from data_prep.storage import Location, locate
from wsl_models import backbone, run
from wsl_models.card import Card
from wsl_models.group import Group, local_device
from wsl_models.method import Bench
from wsl_models.training.learner import Quiet
from wsl_models.trilite.config import TriLiteConfig
from wsl_models.trilite.method import TriLiteMethod

PLAIN_EPOCHS, PLAIN_TEST_SIZE = 30, 448


class Stopwatch(Quiet):
    """Images a second in each stage."""

    def __init__(self) -> None:
        self.began: dict[str, float] = {}
        self.rates: dict[str, float] = {}

    def progress(self, stage: str, done: int, total: int) -> None:
        began = self.began.setdefault(stage, time.perf_counter())
        if done:
            self.rates[stage] = done / (time.perf_counter() - began)


def time_plain(card: Card, dataset: Dataset, device: torch.device, images: int) -> dict[str, float]:
    """Rates over a sample of each split, scaled to the whole job."""
    train, test = (dataset.split(dataset.name_of(role)) for role in ("train", "score"))
    model = plain.Model(card.backbone, len(card.classes)).to(device)
    loaders = min(core_count(), 8) if device.type == "cuda" else 0
    augment = [transforms.Resize((256, 256)), transforms.RandomCrop(224), transforms.RandomHorizontalFlip()]
    learned = plain.Photos(train, min(images, len(train)), augment, card.backbone)
    scored = plain.Photos(test, min(images // 4, len(test)), [transforms.Resize((PLAIN_TEST_SIZE,) * 2)], card.backbone)

    plain.train_epoch(model, plain.Photos(train, 2, augment, card.backbone), 1, device, 0)  # Warm up.
    began = time.perf_counter()
    plain.train_epoch(model, learned, len(card.classes) / 2, device, loaders)
    training = len(learned) / (time.perf_counter() - began)
    began = time.perf_counter()
    plain.count_hits(model, scored, device, loaders)
    testing = len(scored) / (time.perf_counter() - began)
    return {
        "Training": training,
        "Testing": testing,
        "seconds": PLAIN_EPOCHS * len(train) / training + len(test) / testing,
    }


def time_ours(card: Card, dataset: Dataset, device: torch.device, folder: Location) -> dict[str, float]:
    stopwatch, files, began = Stopwatch(), run.RunFiles(folder / "run"), time.perf_counter()
    run.train_and_score(card, files, Bench(dataset, folder / "features", Group(device), stopwatch))
    seconds = time.perf_counter() - began
    return stopwatch.rates | {"seconds": seconds, "max_box_acc": json.loads(files.scores.read())["max_box_acc"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="a folder that `wslab pack` takes, with boxes in its scored split")
    parser.add_argument("settings", nargs="*", help="key=value changes to the trilite recipe")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--backbone", default="dinov2")
    parser.add_argument("--plain-images", type=int, help="images that the baseline is timed on (128; 4096 on a GPU)")
    arguments = parser.parse_intermixed_args()
    device, info = local_device(arguments.device), backbone.describe(arguments.backbone)

    with tempfile.TemporaryDirectory() as temporary:
        folder = locate(temporary)
        dataset = pack(locate(arguments.source), folder / "dataset")
        config = TriLiteConfig().changed(dict(setting.split("=", 1) for setting in arguments.settings))
        card = Card(
            TriLiteMethod.settle(config, dataset, info)[0], dataset.manifest.classes, info, dataset.manifest.digest
        )
        baseline = time_plain(card, dataset, device, arguments.plain_images or (4096 if device.type == "cuda" else 128))
        ours = time_ours(card, dataset, device, folder)
    result = {
        "device": str(device),
        "plain": baseline,
        "wslab": ours,
        "times_sooner": baseline["seconds"] / ours["seconds"],
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()

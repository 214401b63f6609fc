"""A run from start to end, in one process or in each of several: train, keep the model, score it."""

import json
from dataclasses import dataclass
from typing import Any

import torch

from data_prep.manifest import ClassEntry
from data_prep.order import Order
from data_prep.storage import Location
from wsl_models.backbone import BackboneInfo
from wsl_models.method import Bench, Card
from wsl_models.registry import METHODS
from wsl_models.training.batches import Batches
from wsl_models.training.checkpoint import Checkpoint
from wsl_models.training.loop import fit
from wsl_models.training.state import TrainingState


@dataclass(frozen=True)
class RunFiles:
    folder: Location

    @property
    def checkpoint(self) -> Checkpoint:
        """The unfinished run's state."""
        return Checkpoint(self.folder / "checkpoint")

    @property
    def model(self) -> Checkpoint:
        return Checkpoint(self.folder / "model")

    @property
    def pictures(self) -> Location:
        return self.folder / "pictures"

    @property
    def scores(self) -> Location:
        """Written last: a run that has this file is finished."""
        return self.folder / "scores.json"


def card_facts(card: Card) -> dict[str, Any]:
    return {
        "config": card.config.model_dump(mode="json"),
        "classes": [entry.model_dump() for entry in card.classes],
        "backbone": card.backbone.model_dump(mode="json"),
        "dataset_digest": card.dataset_digest,
    }


def read_card(facts: dict[str, Any]) -> Card:
    return Card(
        METHODS[facts["config"]["method"]].config_type.model_validate(facts["config"]),
        [ClassEntry(**entry) for entry in facts["classes"]],
        BackboneInfo(**facts["backbone"]),
        facts["dataset_digest"],
    )


def train(card: Card, files: RunFiles, bench: Bench) -> None:
    """Train to the end, from the run's checkpoint if it has one."""
    config, group = card.config, bench.group
    if group.from_first(files.model.exists):
        return
    method = METHODS[config.method](card, bench)
    split = bench.dataset.split(bench.dataset.name_of("train"))
    order = Order(split.shard_sizes, config.batch_size, config.seed)
    batches = Batches(split, len(card.classes), method.training_inputs(split), order, group)

    resuming = group.from_first(files.checkpoint.exists)
    torch.manual_seed(config.seed)
    model = method.build(pretrained=not resuming).to(group.device)
    state = TrainingState(model, config)
    if resuming:
        state.restore(*files.checkpoint.load())
        bench.reporter.note(f"Resuming at step {state.step:,} of {config.steps:,}.")
    group.barrier()

    def save() -> None:
        files.checkpoint.save(state.tensors(), card_facts(card) | state.facts())

    fit(state, batches, method.schedule(model), save, bench.reporter)
    thresholds = method.thresholds(model)
    if group.rank == 0:
        files.model.save(model.state_dict(), card_facts(card) | state.facts() | {"thresholds": thresholds})
        files.checkpoint.folder.delete()
    group.barrier()


def evaluate(files: RunFiles, bench: Bench, split: str, pictures: Location | None = None) -> dict[str, Any]:
    """Score the run's stored model on a split of the bench's dataset."""
    tensors, facts = files.model.load()
    card = read_card(facts)
    method = METHODS[card.config.method](card, bench)
    model = method.build(pretrained=False)
    model.load_state_dict(tensors)
    return method.score(model.to(bench.group.device), facts["thresholds"], bench.dataset.split(split), pictures)


def train_and_score(card: Card, files: RunFiles, bench: Bench) -> None:
    train(card, files, bench)
    split = bench.dataset.manifest.split_with("score")
    scores = evaluate(files, bench, split, files.pictures) if split else {}
    if bench.group.rank == 0:
        files.scores.write(json.dumps(scores).encode())

"""A run from start to end, in one process or in each of several: train, keep the model, score it."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from data_prep.errors import UserError
from data_prep.manifest import ClassEntry
from data_prep.order import Order
from data_prep.reader import Split
from data_prep.storage import Location
from wsl_models.backbone import BackboneInfo
from wsl_models.method import Bench, Card, Method, Outputs
from wsl_models.registry import METHODS
from wsl_models.training.batches import Batches
from wsl_models.training.checkpoint import Checkpoint
from wsl_models.training.learner import Learner
from wsl_models.training.loop import fit
from wsl_models.training.state import TrainingState

TIMED_IMAGES = 3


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
    split = method.split("train")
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


def load(
    files: RunFiles, bench: Bench, settings: Mapping[str, Any]
) -> tuple[Method[Any, Any], Learner, dict[str, float]]:
    """The run's method, stored model and thresholds. `settings` may change how it is scored."""
    tensors, facts = files.model.load()
    card = read_card(facts)
    config = card.config.changed(settings)
    if fixed := [key for key in settings if key not in config.scoring_keys]:
        raise UserError(f"{fixed[0]} was fixed by training. Scoring can change: {', '.join(config.scoring_keys)}.")
    method = METHODS[config.method](replace(card, config=config), bench)
    model = method.build(pretrained=False)
    model.load_state_dict(tensors)
    return method, model.to(bench.group.device).eval(), facts["thresholds"]


def evaluate(
    files: RunFiles, bench: Bench, split: str, outputs: Outputs | None = None, settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Score the run's stored model on a split of the bench's dataset."""
    method, model, thresholds = load(files, bench, settings or {})
    return method.score(model, thresholds, bench.dataset.split(split), outputs or Outputs())


def measure_cost(method: Method[Any, Any], model: Learner, split: Split) -> dict[str, float]:
    """The model's size, and one worker's time from a stored image to its maps."""
    rows, device = np.arange(min(TIMED_IMAGES, len(split))), method.group.device
    for timed in (rows[:1], rows):  # The first pass only warms up.
        began = time.perf_counter()
        method.infer(model, split, timed)
        torch.zeros(1, device=device).item()  # Waits for a GPU.
    return {
        "parameters": method.frozen_parameters() + sum(weights.numel() for weights in model.parameters()),
        "trained_parameters": sum(weights.numel() for weights in model.parameters() if weights.requires_grad),
        "seconds_an_image": round((time.perf_counter() - began) / len(rows), 5),
    }


def train_and_score(card: Card, files: RunFiles, bench: Bench) -> None:
    train(card, files, bench)
    method, model, thresholds = load(files, bench, {})
    scored = bench.dataset.manifest.split_with("score")
    split = method.split("score" if scored else "train")
    scores = method.score(model, thresholds, split, Outputs(files.pictures)) if scored else {}
    if bench.group.rank == 0:
        files.scores.write(json.dumps(scores | {"cost": measure_cost(method, model, split)}).encode())

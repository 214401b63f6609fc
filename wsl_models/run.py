"""A run from start to end, in one process or in each of several: train, keep the model, score it."""

import functools
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from data_prep.dataset.manifest import Role
from data_prep.dataset.order import Order
from data_prep.dataset.reader import Split
from data_prep.events import Note, Reporter
from data_prep.exports.labels import MIN_SCORE
from data_prep.storage import Location, local_copy
from wsl_models.config import Use
from wsl_models.context import RunContext
from wsl_models.features.cache import has_room
from wsl_models.inference.pipeline import Pipeline
from wsl_models.methods.registry import find_method
from wsl_models.metrics.scores import figures_in
from wsl_models.runtime.distributed import WorkerGroup
from wsl_models.scoring.base import NO_OUTPUTS, Outputs
from wsl_models.scoring.objects import score_objects
from wsl_models.spec import ModelSpec
from wsl_models.training.batches import Batches
from wsl_models.training.checkpoint import BackgroundSaver, Checkpoint
from wsl_models.training.loop import fit
from wsl_models.training.state import TrainingState

TIMED_IMAGES = 3


class RunFiles:
    def __init__(self, folder: Location) -> None:
        self.folder, self.pictures, self.curves = folder, folder / "pictures", folder / "curves.json"
        self.model = Checkpoint(folder / "model")
        self.checkpoint = Checkpoint(folder / "checkpoint")
        """The unfinished run's state."""
        self.taught = Checkpoint(folder / "taught")
        """What `label` learnt from its last corrections."""
        self.scores = folder / "scores.json"
        """Written last: a run that has this file is finished."""


def read_spec(metadata: dict[str, Any]) -> ModelSpec:
    return ModelSpec.of(find_method(metadata["config"]["method"]).config_type, metadata)


def build_features(spec: ModelSpec, files: RunFiles, context: RunContext, scored: Role | None) -> None:
    """Ahead of training, perhaps on more workers than it has: its caches, and those that the `scored` split needs."""
    method = find_method(spec.config.method)(spec, context)
    for cache in () if context.group.from_first(files.model.exists) else method.caches():
        cache.build(context.group, context.report)
    for cache in method.scoring_caches(scored):
        if context.group.from_first(functools.partial(has_room, cache)):
            cache.build(context.group, context.report)


def _note_a_small_local_copy(batches: Batches, report: Reporter) -> None:
    needed = sum(download.size for download in batches.inputs.downloads(np.arange(len(batches.split)), 0))
    if needed > (limit := local_copy.limit()):
        sizes = f"An epoch reads over {needed / 1e9:.3g} GB from S3, and this machine keeps {limit / 1e9:.3g} GB"
        mend = f"If the disk has room, raise {local_copy.LIMIT_VARIABLE}"
        report(Note(f"{sizes}, so each epoch downloads it again. {mend}."))


def train(spec: ModelSpec, files: RunFiles, context: RunContext, rungs: Sequence[int] = ()) -> None:
    """Train to the end, from the run's checkpoint if it has one. At each of the `rungs` steps, report select scores."""
    config, group = spec.config, context.group
    if group.from_first(files.model.exists):
        if group.rank == 0:
            files.checkpoint.folder.delete()  # A kill may have come just after the model was saved.
        return
    method = find_method(config.method)(spec, context)
    split = context.split("train")
    order = Order(split.shard_sizes, config.batch_size, config.seed)
    batches = Batches(split, len(spec.classes), method.training_inputs(split), order, group)
    if config.steps > order.steps_per_epoch and group.rank == 0:
        _note_a_small_local_copy(batches, context.report)

    resuming = group.from_first(files.checkpoint.exists)
    if not resuming:
        config.require_startable()
    torch.manual_seed(config.seed)
    model = method.build(spec, method.precision, pretrained=not resuming).to(group.device)
    state = TrainingState(model, config)
    if resuming:
        state.restore(*files.checkpoint.load())
        context.report(Note(f"Resuming at step {state.step:,} of {config.steps:,}."))
    group.barrier()

    saver = BackgroundSaver(
        files.checkpoint, lambda: (state.tensors(), spec.metadata() | state.metadata() | {"curves": state.curves})
    )

    def monitor(step: int) -> dict[str, float]:
        if step not in rungs:
            return {}
        scores = score(method.pipeline(model, method.thresholds(model)), context, context.split("select"))
        return {f"rung/{name}": value for name, value in figures_in(scores).items()}

    try:
        fit(state, batches, replace(method.schedule(model), monitor=monitor), saver, context.report)
    finally:
        saver.wait()
    thresholds = method.thresholds(model)
    if group.rank == 0:
        files.curves.write(json.dumps(state.curves).encode())
        used = {"batch_size": min(config.batch_size, len(split)), "precision": method.precision}
        files.model.save(
            model.state_dict(), spec.metadata() | state.metadata() | {"thresholds": thresholds, "used": used}
        )
        files.checkpoint.folder.delete()
    group.barrier()


def load_pipeline(
    stored: Checkpoint, group: WorkerGroup, use: Use = "eval", settings: Mapping[str, Any] | None = None
) -> Pipeline:
    """A stored model, ready for photos. It needs no dataset. `settings` may change how it is run."""
    tensors, metadata = stored.load()
    spec, device = read_spec(metadata).changed_for(use, settings or {}), group.device
    precision = "fp32" if use == "export" else spec.precision_for(group)
    model = (method := find_method(spec.config.method)).build(spec, precision, pretrained=False)
    model.load_state_dict(tensors)
    pipeline = method.pipeline_type(spec, model.to(device).eval(), metadata["thresholds"], device, precision)
    if use == "predict" and (taught := RunFiles(stored.folder.parent).taught).exists():
        pipeline.recall(taught)
    return pipeline


def score(pipeline: Pipeline, context: RunContext, split: Split, outputs: Outputs = NO_OUTPUTS) -> dict[str, Any]:
    return find_method(pipeline.spec.config.method).scorer.score(pipeline, context, split, outputs)


def evaluate(
    files: RunFiles,
    context: RunContext,
    split: str,
    outputs: Outputs = NO_OUTPUTS,
    settings: Any = None,
    min_score: float = MIN_SCORE,
) -> dict[str, Any]:
    """Score the run's stored model on a split of the context's dataset, and its objects if that has boxes.

    SAM has learnt from masks, so it takes part only if the settings name it.
    """
    spec, info = read_spec(files.model.metadata()), context.dataset.manifest.splits[split]
    settings = ({"sam": "none"} if "sam" in spec.config.changeable else {}) | dict(settings or {})
    pipeline, scored = load_pipeline(files.model, context.group, "eval", settings), context.dataset.split(split)
    if not info.with_boxes or context.dataset.class_names != spec.class_names:
        return score(pipeline, context, scored, outputs)
    scores = {"split": split, "images": len(scored)}
    if any(outputs) or find_method(spec.config.method).scorer.metrics(info):
        scores = score(pipeline, context, scored, outputs)
    return scores | {"objects": score_objects(pipeline, context, scored, min_score)}


def measure_cost(pipeline: Pipeline, context: RunContext, split: Split) -> dict[str, float]:
    """The model's size, and one worker's time from a stored image to its maps."""
    rows, device, model = np.arange(min(TIMED_IMAGES, len(split))), pipeline.device, pipeline.model
    # The first pass only warms up. A GPU would compile again for another number of images.
    for timed in (rows[:1] if device.type == "cpu" else rows, rows):
        began = time.perf_counter()
        for views in pipeline.split_views(context, split, timed, store=False):
            pipeline.predict(views)
        torch.zeros(1, device=device).item()  # Waits for a GPU.
    return {
        "parameters": pipeline.frozen_parameters + sum(weights.numel() for weights in model.parameters()),
        "trained_parameters": sum(weights.numel() for weights in model.parameters() if weights.requires_grad),
        "seconds_an_image": round((time.perf_counter() - began) / len(rows), 5),
    }


def train_and_score(
    spec: ModelSpec, files: RunFiles, context: RunContext, rungs: Sequence[int] = (), rank: bool = False
) -> None:
    """With `rank`, the select split is scored too, for a sweep to rank its trials by."""
    train(spec, files, context, rungs)
    pipeline, scored = load_pipeline(files.model, context.group), context.dataset.manifest.split_with("score")
    split = context.split("score" if scored else "train")
    scores = score(pipeline, context, split, Outputs(files.pictures)) if scored else {}
    if rank:
        scores["select"] = figures_in(score(pipeline, context, context.split("select")))
    if context.group.rank == 0:
        files.scores.write(json.dumps(scores | {"cost": measure_cost(pipeline, context, split)}).encode())

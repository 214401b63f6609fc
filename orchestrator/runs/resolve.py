"""From a recipe, settings and a dataset to the full description of a model."""

from collections.abc import Callable, Mapping
from typing import Any

from data_prep.dataset.reader import Dataset
from data_prep.errors import UserError
from data_prep.events import Note, Reporter
from data_prep.serialization import digest_of
from orchestrator.runs.stages import largest_batch
from orchestrator.workspace import as_name
from wsl_models import backbone
from wsl_models.methods.registry import find_method, find_recipe
from wsl_models.spec import ModelSpec


def hashed_name(prefix: str, spec: ModelSpec) -> str:
    return f"{as_name(prefix.rpartition(':')[2])}-{digest_of([spec.config.identity(), spec.dataset_digest])[:8]}"


def resolve_spec(
    recipe: str,
    settings: Mapping[str, Any],
    dataset: Dataset,
    report: Reporter,
    describe: Callable[[str], backbone.BackboneInfo] = backbone.describe,
) -> ModelSpec:
    manifest = dataset.manifest
    training = dataset.split(dataset.name_of("train"))
    if not manifest.classes:
        raise UserError(f"{dataset.location} has no tags to learn from. Tag its images, and pack it again.")
    if training.untagged() == len(training):
        raise UserError(f"The training split of {dataset.location} has no tagged photo. Use `label`, which takes all.")
    config, notes = find_recipe(recipe).configure(settings, len(manifest.classes))
    info = describe(config.backbone)
    config, more_notes = find_method(config.method).resolve_config(config, dataset, info)
    spec = ModelSpec(config, manifest.classes, info, manifest.digest)
    spec.check_sides()
    if (config.workers or 1) > (most := largest_batch(spec, dataset)):
        raise UserError(f"A batch of {most} images cannot be shared by {config.workers} workers. Lower workers=.")
    if len(manifest.classes) == 1 and not training.untagged():
        notes += ["With one class, tags cannot tell the object from what always goes with it. Expect worse maps."]
    for text in find_recipe(recipe).differences(dataset) + notes + more_notes:
        report(Note(text))
    return spec

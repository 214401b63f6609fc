"""From a recipe, settings and a dataset to the full description of a model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from data_prep.dataset.reader import Dataset
from data_prep.errors import UserError
from data_prep.events import Note, Reporter
from data_prep.serialization import digest_of
from orchestrator.runs.results import require_same
from orchestrator.runs.run import lacked_keys
from orchestrator.runs.stages import largest_batch
from orchestrator.workspace import Workspace, as_name
from wsl_models import backbone
from wsl_models.methods.registry import find_method, find_recipe
from wsl_models.spec import ModelSpec


def named_spec(
    given: str | None, prefix: str, recipe: str, spec: ModelSpec, settings: Mapping[str, Any], workspace: Workspace
) -> tuple[str, ModelSpec]:
    """The default name is the prefix and a hash. A run stored before some keys were added keeps its old defaults."""
    untyped = {key: value for key, value in find_recipe(recipe).former.items() if key not in settings}
    former, added = replace(spec, config=spec.config.changed(untyped)), spec.config.added
    if given:
        typed = (lacked := lacked_keys(workspace.run(given), spec.config)) & settings.keys()
        identity = spec.config.identity()
        require_same(f"The run {given!r}", {key: added[key] for key in typed}, {key: identity[key] for key in typed})
        return given, former if lacked else spec
    earlier = {key: value for key, value in former.config.identity().items() if key not in added or key in settings}
    start = as_name(prefix.rpartition(":")[2])
    new, old = (f"{start}-{digest_of([some, spec.dataset_digest])[:8]}" for some in (spec.config.identity(), earlier))
    return (old, former) if lacked_keys(workspace.run(old), spec.config) else (new, spec)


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

"""From a recipe, settings and a dataset to the full description of a model."""

from collections.abc import Callable, Mapping
from typing import Any

from data_prep.dataset.reader import Dataset
from data_prep.errors import UserError
from data_prep.events import Note, Reporter
from data_prep.serialization import digest_of
from orchestrator.runs.results import RUN_FILE, require_same
from orchestrator.runs.run import lacked_keys
from orchestrator.runs.stages import largest_batch
from orchestrator.workspace import Workspace, as_name
from wsl_models import backbone
from wsl_models.methods.registry import find_method, find_recipe
from wsl_models.spec import ModelSpec


def run_name(given: str | None, prefix: str, spec: ModelSpec, settings: Mapping[str, Any], workspace: Workspace) -> str:
    """By default, the prefix and a hash. A run that was stored before some keys were added is found without them."""
    identity, added = spec.config.identity(), spec.config.added
    if given:
        typed = lacked_keys(workspace.run(given), spec) & settings.keys()
        require_same(f"The run {given!r}", {key: added[key] for key in typed}, {key: identity[key] for key in typed})
        return given
    earlier = {key: value for key, value in identity.items() if key not in added or key in settings}
    start = as_name(prefix.rpartition(":")[2])
    new, old = (f"{start}-{digest_of([some, spec.dataset_digest])[:8]}" for some in (identity, earlier))
    return old if (workspace.run(old) / RUN_FILE).exists() else new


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

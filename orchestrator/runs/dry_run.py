"""`--dry-run`: what a command would do. It writes nothing in the workspace."""

from collections.abc import Sequence
from typing import Any

from data_prep.dataset.manifest import Role
from data_prep.dataset.reader import Dataset
from orchestrator.compute.executor import listed_capacity
from orchestrator.runs.config_file import as_settings
from orchestrator.runs.execute import check_storage
from orchestrator.runs.stages import request_for
from orchestrator.workspace import Workspace
from wsl_models.spec import ModelSpec


def plan_of(
    name: str, recipe: str, specs: Sequence[ModelSpec], dataset: Dataset, workspace: Workspace, scored: Role | None
) -> dict[str, Any]:
    """Of one run, or of a sweep's, whose settings are those that all share."""
    features, each = check_storage(specs, dataset, workspace), [as_settings(spec.config) for spec in specs]
    caches, requests = features.caches(specs, scored), [request_for(spec, dataset) for spec in specs]
    placement = max(request.place(listed_capacity(request)) for request in set(requests))
    return {
        "name": name,
        "recipe": recipe,
        "settings": {key: value for key, value in each[0].items() if all(one[key] == value for one in each)},
        "steps": max(spec.config.steps or 0 for spec in specs),
        "workers": placement.workers,
        "device": placement.device,
        "cache_bytes": sum(cache.total_bytes for cache in caches),
        "new_cache_bytes": sum(cache.missing_bytes() for cache in caches),
    }

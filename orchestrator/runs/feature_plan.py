"""The feature caches that a run will want, worked out before it has any worker."""

from collections.abc import Iterable
from typing import get_args

import torch

from data_prep.dataset.manifest import Role
from data_prep.dataset.reader import Dataset
from data_prep.events import silent
from orchestrator.compute.cluster import cluster_address
from orchestrator.workspace import Workspace
from wsl_models.context import RunContext
from wsl_models.features.cache import FeatureCache, require_room
from wsl_models.methods.base import Method
from wsl_models.methods.registry import find_method
from wsl_models.runtime.devices import Precision, find_gpus, precision_on
from wsl_models.runtime.distributed import WorkerGroup
from wsl_models.spec import ModelSpec


class FeaturePlan:
    def __init__(self, dataset: Dataset, workspace: Workspace) -> None:
        self.dataset, self.workspace = dataset, workspace
        self._context = RunContext(dataset, workspace.features, WorkerGroup(torch.device("cpu")), silent)
        self._precisions: dict[tuple[str, bool], Precision] = {}

    def _method_at(self, spec: ModelSpec, precision: Precision) -> Method:
        return find_method(spec.config.method)(spec, self._context, precision)

    def _likely_precision(self, spec: ModelSpec) -> Precision:
        """A cluster's workers may not be there to ask. If they have begun a cache, it tells."""
        if cluster_address() is None:
            gpus = [] if spec.config.device == "cpu" else find_gpus().usable
            device = torch.device("cuda", gpus[0]) if gpus else torch.device("cpu")
            return precision_on(device, quantize=spec.config.quantizes)
        each: list[Precision] = [one for one in get_args(Precision) if one != "int8" or spec.config.quantizes]
        return max(each, key=lambda one: any(any(c.folder.walk()) for c in self._method_at(spec, one).caches()[:1]))

    def _method(self, spec: ModelSpec) -> Method:
        if spec.config.precision != "auto":
            return self._method_at(spec, spec.config.precision)
        if (key := (spec.config.device, spec.config.quantizes)) not in self._precisions:
            self._precisions[key] = self._likely_precision(spec)
        return self._method_at(spec, self._precisions[key])

    def require_room(self, specs: Iterable[ModelSpec]) -> None:
        require_room(list({cache.folder: cache for spec in specs for cache in self._method(spec).caches()}.values()))

    def caches(self, specs: Iterable[ModelSpec], scored: Role | None) -> list[FeatureCache]:
        methods = map(self._method, specs)
        return list({c.folder: c for one in methods for c in one.caches() + one.scoring_caches(scored)}.values())

    def useful_workers(self, spec: ModelSpec, trained: bool, scored: Role | None) -> tuple[int, int]:
        """How many could share the features that are still to compute, on CPUs and on GPUs."""
        method = self._method(spec)
        caches = ([] if trained else method.caches()) + method.scoring_caches(scored)
        missing = [(cache, cache.missing()) for cache in caches]
        cpus, gpus = (max((len(c.stripes(m, kind)) for c, m in missing), default=0) for kind in ("cpu", "cuda"))
        return cpus, gpus

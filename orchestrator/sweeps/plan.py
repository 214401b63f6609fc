"""A sweep and its trials, checked and recorded. It knows no Ray."""

import functools
import math
from dataclasses import dataclass

from data_prep.dataset.reader import Dataset
from data_prep.errors import UserError
from data_prep.events import Reporter, silent
from orchestrator.runs.resolve import resolve_spec
from orchestrator.runs.run import Run, lacked_keys
from orchestrator.sweeps.record import SweepRecord, Trial
from orchestrator.sweeps.space import Params, Point, Space, settings_of
from orchestrator.workspace import Workspace, as_name
from wsl_models import backbone
from wsl_models.methods.registry import find_method, find_recipe
from wsl_models.spec import ModelSpec

DEFAULT_POINTS = 20


@dataclass(frozen=True)
class Options:
    points: int | None = None
    """How many Optuna tries."""
    asha: bool = False
    metric: str | None = None
    parallel: int | None = None


def ranking_metric(recipe: str, dataset: Dataset, space: Space, options: Options) -> str | None:
    """Only the select split's annotations may rank or stop a trial."""
    name = dataset.manifest.split_with("select")
    scorer = find_method(find_recipe(recipe).config.method).scorer
    known = scorer.metrics(dataset.manifest.splits[name]) if name else []
    asking = "A range" if space.has_ranges else "--asha" if options.asha else "--metric" if options.metric else None
    if asking and not known:
        raise UserError(
            f"{asking} chooses by score, which needs an annotated select split, and {dataset.location} has none. "
            "Pack it again with --select 0.2, or sweep a plain grid, as key=a,b,c."
        )
    if options.metric and options.metric not in known:
        raise UserError(f"The select split cannot give {options.metric}. Choose from: {', '.join(known)}.")
    return options.metric or next(iter(known), None)


class SweepPlan:
    def __init__(
        self, name: str, recipe: str, space: Space, options: Options, dataset: Dataset, workspace: Workspace
    ) -> None:
        self.name, self.recipe, self.space, self.options = name, recipe, space, options
        self.dataset, self.workspace, self.folder = dataset, workspace, workspace.sweep(name)
        if options.points and not space.has_ranges:
            raise UserError("--trials is for ranges, such as alpha=1:100:log. A grid runs all of its values.")
        self.points = (options.points or DEFAULT_POINTS) if space.has_ranges else len(space.grid())
        space.check_size(self.points)
        self.metric = ranking_metric(recipe, dataset, space, options)
        self.definition = {"recipe": recipe, "digest": dataset.manifest.digest, "asha": options.asha} | space.identity()
        self.record = SweepRecord.find_or_new(self.folder, self.definition, self.metric)
        self._backbones: dict[str, backbone.BackboneInfo] = {}
        found, runs = find_recipe(recipe), (workspace.run(trial.run) for trial in self.record.trials)
        self._former = found.former if any(lacked_keys(run, found.config) for run in runs) else {}
        """A stored sweep's new trials have the defaults of its old ones."""

    @property
    def total(self) -> int:
        return max(self.points * len(self.space.seeds), len(self.record.trials))

    def _describe(self, name: str) -> backbone.BackboneInfo:
        """Once, in the command's process: a trial's has another current folder."""
        if name not in self._backbones:
            self._backbones[name] = backbone.describe(name)
        return self._backbones[name]

    def spec(self, point: Point, seed: str, report: Reporter = silent) -> ModelSpec:
        settings = self._former | self.space.settings(point, seed)
        return resolve_spec(self.recipe, settings, self.dataset, report, self._describe)

    @functools.cached_property
    def units(self) -> dict[str, int]:
        """Sizes are searched in patches, of every backbone that the sweep has."""
        patch = math.lcm(*(info.patch for info in self._backbones.values()))
        return dict.fromkeys(find_recipe(self.recipe).config.sides, patch)

    def first_points(self) -> list[Point]:
        """The grid, with each range at the lowest value that can be run. These are checked before any trial."""
        grid, backbone_name = self.space.grid(), find_recipe(self.recipe).config.backbone
        for point in grid:
            self._describe(self.space.settings(point, "0").get("backbone", backbone_name))
        return [self.space.point(self.space.params(point, self.units), self.units) for point in grid]

    def run(self, trial: Trial) -> Run:
        folder, data = self.workspace.run(trial.run), self.workspace.reference(self.dataset.location)
        return Run.find_or_new(folder, self.recipe, data, self.spec(trial.point, trial.seed))

    def select_score(self, run: Run) -> float | None:
        score: float | None = run.scores().get("select", {}).get(self.metric)
        return score

    def open(self) -> None:
        """Once the sweep is locked. Trials that failed or were deleted are run again."""
        self.record = SweepRecord.find_or_new(self.folder, self.definition, self.metric)
        for trial in self.record.trials:
            if trial.state == "failed" or (trial.state == "finished" and not self.run(trial).files.scores.exists()):
                trial.state, trial.error, trial.select = "waiting", None, None
        if not self.record.trials and not self.space.has_ranges:
            for point in self.space.grid():
                self._add(point)
        self.save()

    def save(self) -> None:
        self.record.save(self.folder)

    @property
    def remaining(self) -> int:
        return self.total - sum(trial.over for trial in self.record.trials)

    def _add(self, point: Point) -> None:
        for seed in self.space.seeds:
            differing = settings_of(point) | ({"seed": seed} if len(self.space.seeds) > 1 or not point else {})
            parts = [f"{key}={value}" for key, value in differing.items()]
            trial = Trial(run=as_name(f"{self.name}.{','.join(parts)}"), title=" ".join(parts), point=point, seed=seed)
            self.record.trials.append(trial)

    def trial_at(self, params: Params, repeat: int) -> Trial:
        """For what Optuna suggests. A new point joins the record, with all of its seeds."""
        point = self.space.point(params, self.units)
        wanted = self.space.params(point, self.units)
        if found := [trial for trial in self.record.trials if self.space.params(trial.point, self.units) == wanted]:
            return found[repeat]
        self._add(point)
        return self.record.trials[repeat - len(self.space.seeds)]

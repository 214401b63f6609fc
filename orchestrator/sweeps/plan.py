"""Which trial comes next. It knows no Ray."""

import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from data_prep.errors import UserError
from data_prep.reader import Dataset
from orchestrator.recipes import find_recipe
from orchestrator.runs import Run
from orchestrator.sweeps.record import Record, Trial
from orchestrator.sweeps.space import Point, Space, settings_of
from orchestrator.train import settle
from orchestrator.workspace import Workspace, as_name
from wsl_models.card import Card

DEFAULT_POINTS = 20
BOX_METRICS = (
    "gt_loc",
    "gt_loc_max",
    "max_box_acc",
    "max_box_acc_v2",
    "top1_loc",
    "top1_loc_max",
    "top5_loc",
    "top5_loc_max",
)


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
    select, known = dataset.manifest.splits[name] if name else None, list[str]()
    if select and find_recipe(recipe).config.method == "trilite":
        known = [*BOX_METRICS * bool(select.with_boxes), *("pxap", "pixel_iou") * bool(select.with_masks)]
    elif select and select.with_masks:
        known = ["miou", "cam_miou"]
    asking = "A range" if space.has_ranges else "--asha" if options.asha else "--metric" if options.metric else None
    if asking and not known:
        raise UserError(
            f"{asking} chooses by score, which needs an annotated select split, and {dataset.location} has none. "
            "Pack it again with --select 0.2, or sweep a plain grid, as key=a,b,c."
        )
    if options.metric and options.metric not in known:
        raise UserError(f"The select split cannot give {options.metric}. Choose from: {', '.join(known)}.")
    return options.metric or next(iter(known), None)


class Plan:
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
        self.record = Record.wanted(self.folder, self.definition, self.metric)
        self._queue: deque[Trial] = deque()

    @property
    def total(self) -> int:
        return max(self.points * len(self.space.seeds), len(self.record.trials))

    def card(self, point: Point, seed: str, note: Callable[[str], None] = lambda text: None) -> Card:
        return settle(self.recipe, self.space.settings(point, seed), self.dataset, note)

    def run(self, trial: Trial) -> Run:
        reference = self.workspace.reference(self.dataset.location)
        return Run.wanted(self.workspace.run(trial.run), self.recipe, reference, self.card(trial.point, trial.seed))

    def open(self) -> None:
        """Once the sweep is locked. Trials that failed or were deleted are run again."""
        self.record = Record.wanted(self.folder, self.definition, self.metric)
        for trial in self.record.trials:
            if trial.state == "failed" or (trial.state == "finished" and not self.run(trial).files.scores.exists()):
                trial.state, trial.error, trial.select = "waiting", None, None
        self._queue.extend(trial for trial in self.record.trials if not trial.over)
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
            self._queue.append(trial)

    def next(self) -> Trial | None:
        if not self._queue and len(groups := self.record.by_point()) < self.points:
            history = [(group[0].point, _score(group)) for group in groups]
            card = self.card(self.space.grid()[0], self.space.seeds[0])
            if point := self.space.suggest(history, dict.fromkeys(card.config.sides, card.backbone.patch)):
                self._add(point)
                self.save()
            else:
                self.points = len(groups)
        return self._queue.popleft() if self._queue else None


def _score(seeds: list[Trial]) -> float | None:
    """For Optuna. A trial that was cut counts as its last score."""
    scores = [t.select if t.select is not None else t.rungs[max(t.rungs)] for t in seeds if t.over]
    return statistics.mean(scores) if scores else None

"""Runs side by side: a row for each setting, with the mean and spread over its seeds."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from data_prep.errors import UserError
from orchestrator.runs.run import Run
from orchestrator.sweeps.record import FILE, SweepRecord, Trial
from orchestrator.sweeps.space import settings_of
from orchestrator.workspace import Workspace
from wsl_models.config import as_typed
from wsl_models.methods.registry import all_recipes
from wsl_models.metrics.scores import figures_in
from wsl_models.run import RunFiles

OURS = ("gt_loc", "top1_loc", "max_box_acc", "max_box_acc_v2", "miou", "cam_miou", "pxap", "top1_cls")
PAPERS = ("gt_loc_max", "top1_loc_max", "top5_loc_max", "max_box_acc_v2", "miou", "cam_miou", "pxap")
"""The columns, of those that the runs have. Every score is in the JSON."""


class Entry(NamedTuple):
    name: str
    recipe: str
    settings: dict[str, str]
    seed: int
    state: str
    scores: dict[str, Any]
    select: float | None = None


def _spread(values: Sequence[float]) -> dict[str, float | None]:
    return {"mean": statistics.fmean(values), "deviation": statistics.stdev(values) if len(values) > 1 else None}


def _row(entries: list[Entry], metrics: list[str]) -> dict[str, Any]:
    finished = [entry for entry in entries if entry.state == "finished"]
    scores = {name: [entry.scores[name] for entry in finished if name in entry.scores] for name in metrics}
    selects = [entry.select for entry in entries if entry.select is not None]
    return {
        "settings": entries[0].settings,
        "finished": len(finished),
        "scores": {name: _spread(values) for name, values in scores.items() if values},
        "select": _spread(selects) if selects else None,
        "rank": None,
        "trials": [
            {"run": e.name, "seed": e.seed, "state": e.state, "select": e.select, **figures_in(e.scores)}
            for e in entries
        ],
    }


def _tabulate(entries: list[Entry], ranked_by: str | None = None) -> dict[str, Any]:
    """Rows stay in their given order, unless a select score ranks them."""
    recipes = all_recipes()
    reported = {e.recipe: dict(recipes[e.recipe].reported) for e in entries if recipes[e.recipe].reported}
    as_papers = {entry.recipe for entry in entries} == set(reported)
    columns = dict.fromkeys([*(PAPERS if as_papers else OURS), *(name for row in reported.values() for name in row)])
    metrics = [name for name in columns if any(name in entry.scores for entry in entries)]
    groups: dict[tuple[str, ...], list[Entry]] = {}
    for entry in entries:
        groups.setdefault(tuple(entry.settings.values()), []).append(entry)
    rows = [_row(group, metrics) for group in groups.values()]
    whole = [row for row in rows if row["select"] and row["finished"] == len(row["trials"])]
    for row in whole:
        row["rank"] = 1 + sum(other["select"]["mean"] > row["select"]["mean"] for other in whole)
    return {
        "settings": list(entries[0].settings) if entries else [],
        "metrics": metrics,
        "split": ", ".join(sorted({entry.scores["split"] for entry in entries if "split" in entry.scores})),
        "ranked_by": ranked_by,
        "rows": sorted(rows, key=lambda row: row["rank"] or len(rows) + 1),
        "reported": reported,
    }


def _is_deleted(trial: Trial, workspace: Workspace) -> bool:
    files = RunFiles(workspace.run(trial.run))
    if (lost := trial.state == "finished" and not files.scores.exists()) and files.model.exists():
        raise UserError(f"{files.scores} is missing. Restore it, or delete its folder to leave that trial out.")
    return lost


def of_sweep(record: SweepRecord, workspace: Workspace) -> dict[str, Any]:
    entries = []
    for trial in record.trials:
        state, select = ("deleted", None) if _is_deleted(trial, workspace) else (trial.state, trial.select)
        scores = Run.load(workspace.run(trial.run)).scores() if state == "finished" else {}
        recipe, settings = record.definition["recipe"], settings_of(trial.point)
        entries.append(Entry(trial.run, recipe, settings, int(trial.seed), state, scores, select))
    return _tabulate(entries, record.metric)


def compare(names: Sequence[str], workspace: Workspace) -> dict[str, Any]:
    """A name is a run's or a sweep's. Runs that differ only in their seed share a row."""
    folders = {name: workspace.sweep(name) for name in names}
    sweeps = {name: SweepRecord.load(folder) for name, folder in folders.items() if (folder / FILE).exists()}
    for name in folders.keys() - sweeps.keys():
        if any(folders[name].walk(lambda file: file.startswith("."))):
            raise UserError(f"{folders[name] / FILE} is missing. Restore it, or repeat the sweep's command.")
    if len(names) == len(sweeps) == 1:
        return of_sweep(sweeps[names[0]], workspace)
    trials = {
        name: [t.run for t in record.trials if t.state == "finished" and not _is_deleted(t, workspace)]
        for name, record in sweeps.items()
    }
    each = dict.fromkeys(run for name in names for run in trials.get(name, [name]))
    runs = [Run.load(workspace.run(name)) for name in each]
    ambiguous = len({run.dataset for run in runs}) < len({(run.dataset, run.spec.dataset_digest) for run in runs})
    described = [
        {"recipe": run.recipe, "data": run.dataset + f" ({run.spec.dataset_digest[:6]})" * ambiguous}
        | {key: as_typed(value) for key, value in run.spec.config.identity().items() if key not in ("seed", "method")}
        for run in runs
    ]

    def differs(key: str) -> bool:
        """The recipe's name stands for its own settings."""
        pairs = {("" if key in ("recipe", "data") else one["recipe"], one[key]) for one in described if key in one}
        return len(dict(pairs)) < len(pairs)

    keys = list(filter(differs, dict.fromkeys(key for one in described for key in one)))
    entries = []
    for run, one in zip(runs, described, strict=True):
        scores, settings = run.scores(), {key: one.get(key, "") for key in keys or ["recipe"]}
        state = "finished" if scores else "unscored"
        entries.append(Entry(run.folder.name, run.recipe, settings, run.spec.config.seed, state, scores))
    return _tabulate(entries)

"""Runs side by side: a row for each setting, with the mean and spread over its seeds."""

import fnmatch
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from data_prep.errors import UserError
from orchestrator.runs.results import MODEL, SCORES, Result, figures_of
from orchestrator.sweeps.record import FILE, SweepRecord, Trial
from orchestrator.sweeps.space import settings_of
from orchestrator.workspace import Workspace, is_name
from wsl_models.config import PLACEMENT, as_typed
from wsl_models.methods.registry import all_recipes

OURS = ("gt_loc", "top1_loc", "max_box_acc", "max_box_acc_v2", "miou", "cam_miou", "pxap", "top1_cls")
PAPERS = ("gt_loc_max", "top1_loc_max", "top5_loc_max", "max_box_acc_v2", "miou", "cam_miou", "pxap")
OBJECTS = ("corloc", "box_ap50", "mask_ap50")
"""The columns, of those that the runs have. Every score is in the JSON."""


class Entry(NamedTuple):
    name: str
    recipe: str
    settings: dict[str, str]
    seed: int
    state: str
    scores: dict[str, Any]
    select: float | None = None
    is_saved: bool = False


def _spread(values: Sequence[float]) -> dict[str, float | None]:
    return {"mean": statistics.fmean(values), "deviation": statistics.stdev(values) if len(values) > 1 else None}


def _row(entries: list[Entry], metrics: list[str]) -> dict[str, Any]:
    finished = [entry for entry in entries if entry.state == "finished"]
    figures = [figures_of(entry.scores) for entry in finished]
    scores = {name: [one[name] for one in figures if name in one] for name in metrics}
    selects = [entry.select for entry in entries if entry.select is not None]
    return {
        "settings": entries[0].settings,
        "finished": len(finished),
        "scores": {name: _spread(values) for name, values in scores.items() if values},
        "select": _spread(selects) if selects else None,
        "rank": None,
        "trials": [
            {"run": e.name, "seed": e.seed, "state": e.state, "select": e.select, **figures_of(e.scores)}
            for e in entries
        ],
    } | ({"saved": saved} if (saved := [e.name for e in entries if e.is_saved and e.name != e.recipe]) else {})


def _tabulate(entries: list[Entry], ranked_by: str | None, chosen: Sequence[str]) -> dict[str, Any]:
    """Rows stay in their given order, unless a select score ranks them."""
    recipes = all_recipes()
    reported = {
        e.recipe: dict(recipes[e.recipe].reported)
        for e in entries
        if e.recipe in recipes and recipes[e.recipe].reported
    }
    as_papers = {entry.recipe for entry in entries} == set(reported)
    columns = dict.fromkeys(
        [*(PAPERS if as_papers else OURS), *OBJECTS, *(name for row in reported.values() for name in row)]
    )
    known = dict.fromkeys(name for entry in entries for name in figures_of(entry.scores))
    if unknown := [name for name in chosen if name not in known]:
        raise UserError(f"None of these has a score {unknown[0]!r}. Choose from: {', '.join(known) or 'none'}.")
    metrics = list(dict.fromkeys(chosen)) or [name for name in columns if name in known]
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
    folder = workspace.run(trial.run)
    if (lost := trial.state == "finished" and not (folder / SCORES).exists()) and (folder / MODEL).exists():
        raise UserError(f"{folder / SCORES} is missing. Restore it, or delete its folder to leave that trial out.")
    return lost


def of_sweep(record: SweepRecord, workspace: Workspace, metrics: Sequence[str] = ()) -> dict[str, Any]:
    entries = []
    for trial in record.trials:
        state, select = ("deleted", None) if _is_deleted(trial, workspace) else (trial.state, trial.select)
        scores = Result.of_run(workspace.run(trial.run)).scores if state == "finished" else {}
        recipe, settings = record.definition["recipe"], settings_of(trial.point)
        entries.append(Entry(trial.run, recipe, settings, int(trial.seed), state, scores, select))
    return _tabulate(entries, record.metric, metrics)


def _matching(pattern: str, workspace: Workspace) -> list[str]:
    if is_name(pattern) or "/" in pattern or not set("*?[") & set(pattern):
        return [pattern]
    if not (found := fnmatch.filter(workspace.names(), pattern)):
        raise UserError(f"No run, sweep or saved scores match {pattern!r}. `wslab ls` lists them.")
    return found


def _sweep(name: str, workspace: Workspace) -> SweepRecord | None:
    if not is_name(name):
        return None
    if ((folder := workspace.sweep(name)) / FILE).exists():
        return SweepRecord.load(folder)
    if any(folder.walk(lambda file: file.startswith("."))):
        raise UserError(f"{folder / FILE} is missing. Restore it, or repeat the sweep's command.")
    return None


def _result(name: str, workspace: Workspace) -> Result:
    folder = workspace.find_run(name)
    is_saved = is_name(name) and workspace.saved(name).exists() and not (folder / SCORES).exists()
    return Result.saved_in(workspace.saved(name)) if is_saved else Result.of_run(folder)


def _side_by_side(results: list[Result], metrics: Sequence[str]) -> dict[str, Any]:
    digests = {(one.dataset, one.dataset_digest) for one in results}
    ambiguous, left_out = len(dict(digests)) < len(digests), {"seed", *PLACEMENT}
    added = {name: recipe.config.added for name, recipe in all_recipes().items()}
    described = [
        {"recipe": one.recipe, "data": one.dataset + f" ({one.dataset_digest[:6]})" * ambiguous}
        | ({"split": one.scores["split"]} if "split" in one.scores else {})
        | {
            key: as_typed(value)
            for key, value in {**added.get(one.recipe, {}), **one.config}.items()
            if key not in left_out
        }
        for one in results
    ]

    def differs(key: str) -> bool:
        """The recipe's name stands for its own settings."""
        is_common = key in ("recipe", "data", "split")
        pairs = {("" if is_common else one["recipe"], one[key]) for one in described if key in one}
        return len(dict(pairs)) < len(pairs)

    keys, entries = list(filter(differs, dict.fromkeys(key for one in described for key in one))), {}
    for result, one in zip(results, described, strict=True):
        settings, state = (
            {key: one.get(key, "") for key in keys or ["recipe"]},
            "finished" if result.scores else "unscored",
        )
        seed = result.config.get("seed", 0)
        entry = Entry(result.name, result.recipe, settings, seed, state, result.scores, None, result.is_saved)
        # A copy of a run, or its own scores saved again, is no further seed.
        if (key := (result.id, *settings.values())) not in entries or result.is_saved:
            entries[key] = entry
    return _tabulate(list(entries.values()), None, metrics)


def compare(patterns: Sequence[str], workspace: Workspace, metrics: Sequence[str] = ()) -> dict[str, Any]:
    """Of runs, sweeps and saved scores. Runs that differ only in their seed share a row."""
    names = list(dict.fromkeys(name for pattern in patterns for name in _matching(pattern, workspace)))
    sweeps = {name: record for name in names if (record := _sweep(name, workspace))}
    if len(names) == len(sweeps) == 1:
        return of_sweep(sweeps[names[0]], workspace, metrics)
    trials = {
        name: [t.run for t in record.trials if t.state == "finished" and not _is_deleted(t, workspace)]
        for name, record in sweeps.items()
    }
    each = dict.fromkeys(run for name in names for run in trials.get(name, [name]))
    return _side_by_side([_result(name, workspace) for name in each], metrics)

"""What a workspace holds: datasets, runs, sweeps, saved scores and feature caches. It imports no torch."""

import contextlib
import fnmatch
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from data_prep.dataset import manifest
from data_prep.errors import Busy, UserError
from data_prep.parallel import IO_THREADS, thread_map
from data_prep.serialization import read_json
from data_prep.storage import LocalLocation, Location
from orchestrator.runs.results import MODEL, RUN_FILE, SCORES, Result, figures_of
from orchestrator.sweeps import record
from orchestrator.workspace import Workspace

KINDS = ("datasets", "runs", "sweeps", "scores", "features")
MAIN_SCORES = ("gt_loc", "miou", "pxap", "box_ap50", "gt_loc_max", "top1_cls")
_CACHE = re.compile(r"([0-9a-f]{32}/[0-9a-f]{32})/(.*)")
_MARKS = {manifest.FILE, RUN_FILE, SCORES, MODEL, record.FILE, "mlflow.json"}
"""The files that tell an item's state."""


@dataclass
class Item:
    kind: str
    name: str
    place: Location
    bytes: int = 0
    state: str = "damaged"
    about: str = ""
    score: tuple[str, float] | None = None
    id: str | None = None
    """By which MLflow knows it."""
    needs: set[str] = field(default_factory=set)
    """The keys of other items."""
    marks: set[str] = field(default_factory=set)

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"

    def as_dict(self) -> dict[str, Any]:
        metric, score = self.score or (None, None)
        own = {"name": self.name, "state": self.state, "about": self.about, "bytes": self.bytes}
        return own | {"metric": metric, "score": score}


def _main_score(figures: dict[str, float]) -> tuple[str, float] | None:
    return next(((name, figures[name]) for name in MAIN_SCORES if name in figures), None)


def _is_locked(folder: Location) -> bool:
    try:
        with folder.lock(blocking=False):
            return False
    except Busy:
        return True
    except OSError:  # Nothing can be running in a workspace that cannot be written to.
        return False


def _state(item: Item, finished: bool, otherwise: str) -> str:
    """Trying a lock could turn away a command that starts just then, so it is tried only if work may be going on."""
    status = None
    with contextlib.suppress(UserError):
        status = read_json(item.place / "mlflow.json").get("status") if "mlflow.json" in item.marks else None
    if (status == "RUNNING" or not (status or finished)) and _is_locked(item.place):
        return "running"
    return "finished" if finished else "failed" if status == "FAILED" else otherwise


class Inventory:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.items = workspace, dict[str, Item]()
        self._results = dict[str, Result]()
        for kind in KINDS:
            self._list(kind)
        readers = self._dataset, self._run, self._sweep, self._saved, self._cache
        for kind, read in zip(KINDS, readers, strict=True):
            self._each(read, self.of_kind(kind))

    def of_kind(self, kind: str) -> list[Item]:
        return sorted((item for item in self.items.values() if item.kind == kind), key=lambda item: item.name)

    def _list(self, kind: str) -> None:
        root, found = self.workspace.root / kind, dict[str, Item]()
        for entry in root.walk(lambda name: name.startswith(".")):
            name, _, inside = entry.path.partition("/")
            if kind == "features":
                name, inside = match.groups() if (match := _CACHE.fullmatch(entry.path)) else ("", "")
            if name and bool(inside) != (kind == "scores"):
                if (item := found.get(name)) is None:
                    item = found[name] = Item(kind, name.removesuffix(".json") if not inside else name, root / name)
                item.bytes += entry.size
                item.marks |= {inside} & _MARKS
                item.marks |= {"labels"} if inside.endswith("/summary") else set()
        self.items |= {item.key: item for item in found.values()}

    def _each(self, read: Callable[[Item], None], items: list[Item]) -> None:
        def or_damaged(item: Item) -> None:
            with contextlib.suppress(UserError, FileNotFoundError, KeyError, TypeError, ValueError):
                read(item)

        on_disk = isinstance(self.workspace.root, LocalLocation)
        list(map(or_damaged, items) if on_disk else thread_map(or_damaged, items, IO_THREADS))

    def _dataset(self, item: Item) -> None:
        if manifest.FILE not in item.marks:
            item.state = "running" if _is_locked(item.place) else "unfinished"
            return
        found = manifest.Manifest.load(item.place)
        images = sum(split.samples for split in found.splits.values())
        item.state, item.about, item.id = "whole", f"images: {images:,}, classes: {len(found.classes):,}", found.digest

    def _run(self, item: Item) -> None:
        self._results[item.key] = result = Result.of_run(item.place)
        item.about, item.score = f"{result.recipe} on {result.dataset}", _main_score(figures_of(result.scores))
        item.id, item.needs = result.id, {f"datasets/{result.dataset}"}
        item.state = _state(
            item, bool({SCORES, "labels"} & item.marks), "trained" if MODEL in item.marks else "stopped"
        )

    def _sweep(self, item: Item) -> None:
        found = record.SweepRecord.load(item.place)
        over, item.id = sum(trial.over for trial in found.trials), found.id
        item.needs = {f"runs/{trial.run}" for trial in found.trials} & self.items.keys()
        item.needs |= {one.key for one in self.of_kind("datasets") if one.id == found.definition["digest"]}
        item.about = f"{found.definition['recipe']}, {over:,} of {len(found.trials):,} trials"
        item.state = _state(item, 0 < over == len(found.trials), "stopped")
        # Only the select split may choose a trial. With none, the score is the mean of them all.
        best = max(found.trials, key=lambda trial: trial.select or 0).run if found.metric and found.trials else None
        each = [self.items[key] for key in sorted(item.needs) if best is None or key == f"runs/{best}"]
        if scores := [one.score for one in each if one.score]:
            item.score = scores[0][0], sum(value for _, value in scores) / len(scores)

    def _saved(self, item: Item) -> None:
        result = Result.saved_in(item.place)
        item.state, item.about = "saved", f"{result.recipe} on {result.dataset}"
        item.score = _main_score(figures_of(result.scores))

    def _cache(self, item: Item) -> None:
        """It is used by the runs that would read it: on its dataset, with its backbone, size and bits."""
        family, member = item.place.parent, item.place.parent / f"members/{item.place.name}"
        if not member.exists():
            item.state, users = "unfinished", [run for run in self.of_kind("runs") if run.state != "finished"]
        else:
            about = read_json(family / "about.json")
            location, split = json.loads(member.read(0, 8192).partition(b"\n")[0])
            dataset, side = location.rpartition("/")[2], about["view"]["side"]
            users = [self.items[key] for key in self._by_dataset(dataset) if _reads(self._results[key], about)]
            item.state, item.about = "used" if users else "unused", f"{split} of {dataset} at {side}"
        for user in users:
            user.needs.add(item.key)

    def _by_dataset(self, name: str) -> Iterator[str]:
        return (key for key, result in self._results.items() if result.dataset.rpartition("/")[2] == name)

    def users(self) -> dict[str, list[Item]]:
        """By the key of what they need."""
        found = defaultdict[str, list[Item]](list)
        for item in self.items.values():
            for key in item.needs:
                found[key].append(item)
        return found

    def named(self, pattern: str) -> list[Item]:
        """By a name or a pattern, perhaps after its kind and a slash."""
        kind, _, name = (
            pattern.partition("/") if pattern.partition("/")[0] in KINDS and "/" in pattern else ("", "", pattern)
        )
        among: Iterable[Item] = (
            self.of_kind(kind) if kind else (one for one in self.items.values() if one.kind != "features")
        )
        return [item for item in among if fnmatch.fnmatchcase(item.name, name.rstrip("/") or "*")]


def _reads(run: Result, about: dict[str, Any]) -> bool:
    config = run.config
    sized = about["view"]["side"] in (config.get("crop"), config.get("test_size")) or config.get(
        "test_scales", [1]
    ) != [1]
    same = run.backbone == about["backbone"]["revision"] and config.get("feature_bits") == about["coding"]["bits"]
    return same and sized and config.get("features") == "cache"

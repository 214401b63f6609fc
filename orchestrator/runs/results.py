"""A run's or a saved result's scores, and what they are of. Reading them needs neither torch nor the method's code."""

import json
from typing import Any, NamedTuple

from data_prep.errors import DamagedFile, UserError
from data_prep.serialization import read_json, read_versioned
from data_prep.storage import Location
from orchestrator.workspace import Workspace

FORMAT_VERSION = 1
RUN_FILE, SCORES, MODEL = "run.json", "scores.json", "model/checkpoint.json"


def read_run(folder: Location) -> dict[str, Any]:
    try:
        return read_versioned(folder / RUN_FILE, FORMAT_VERSION)
    except FileNotFoundError, NotADirectoryError:
        cause = f"There is no run {folder.name!r}, as {folder / RUN_FILE} is missing"
        raise UserError(f"{cause}. Check the name and the workspace.") from None


def require_same(what: str, before: dict[str, Any], now: dict[str, Any]) -> None:
    if differing := [f"{k}={before.get(k)} (not {now.get(k)})" for k in before | now if before.get(k) != now.get(k)]:
        raise UserError(f"{what} was made with {', '.join(differing)}. Repeat those, or choose another --name.")


def figures_of(scores: dict[str, Any]) -> dict[str, float]:
    """With those of its objects. Their `miou` has no background, so it gets another name."""
    objects = scores if "true_objects" in scores else scores.get("objects", {})
    own = {} if objects is scores else {name: scores[name] for name in scores.get("intervals", ())}
    return own | {name.replace("miou", "object_miou"): objects[name] for name in objects.get("intervals", ())}


class Result(NamedTuple):
    name: str
    id: str
    """The run's, or else what was scored."""
    recipe: str
    dataset: str
    dataset_digest: str
    config: dict[str, Any]
    scores: dict[str, Any]
    is_saved: bool = False
    backbone: str | None = None
    """A run's revision of it."""

    @classmethod
    def of_run(cls, folder: Location) -> Result:
        run, scores = read_run(folder), read_json(folder / SCORES) if (folder / SCORES).exists() else {}
        return cls._of(folder.name, run | {"scores": scores}, folder / RUN_FILE)._replace(
            backbone=run.get("backbone", {}).get("revision")
        )

    @classmethod
    def saved_in(cls, file: Location) -> Result:
        return cls._of(file.name.removesuffix(".json"), read_versioned(file, FORMAT_VERSION), file)._replace(
            is_saved=True
        )

    @classmethod
    def _of(cls, name: str, content: dict[str, Any], file: Location) -> Result:
        try:
            return cls(name, *(content[key] for key in cls._fields[1:7]))
        except KeyError:
            raise DamagedFile(f"{file} is damaged, or is not wslab's. Restore it.") from None

    def require_room(self, workspace: Workspace) -> None:
        """Only the same thing's scores may replace those of this name."""
        file, others = workspace.saved(self.name), (workspace.run(self.name), workspace.sweep(self.name))
        if any(any(folder.walk(lambda name: name.startswith("."))) for folder in others):
            raise UserError(f"{self.name!r} is a run or a sweep. Save the scores under another name.")
        if file.exists() and Result.saved_in(file)[:6] != self[:6]:
            raise UserError(f"Other scores are saved as {self.name!r}. Choose another name, or use `wslab rm`.")

    def save(self, workspace: Workspace, scores: dict[str, Any]) -> None:
        content = {"format_version": FORMAT_VERSION, **dict(zip(self._fields[1:6], self[1:6], strict=True))}
        workspace.create()
        workspace.saved(self.name).write(json.dumps(content | {"scores": scores}, indent=1).encode())

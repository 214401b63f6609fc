"""run.json: which run a name stands for, so that the same command resumes it and no other can."""

import json
import uuid
from dataclasses import dataclass, replace
from typing import Any

from data_prep.errors import UserError
from data_prep.serialization import read_json, read_versioned
from data_prep.storage import Location
from orchestrator.workspace import Workspace
from wsl_models.run import RunFiles, read_spec
from wsl_models.spec import ModelSpec

FORMAT_VERSION = 1
FILE = "run.json"


def require_same(what: str, before: dict[str, Any], now: dict[str, Any]) -> None:
    if differing := [f"{k}={before.get(k)} (not {now.get(k)})" for k in before | now if before.get(k) != now.get(k)]:
        raise UserError(f"{what} was made with {', '.join(differing)}. Repeat those, or choose another --name.")


@dataclass(frozen=True)
class Run:
    folder: Location
    id: str
    recipe: str
    dataset: str
    """A name in the workspace, or an address."""
    spec: ModelSpec

    @property
    def files(self) -> RunFiles:
        return RunFiles(self.folder)

    @classmethod
    def load(cls, folder: Location) -> Run:
        if not (folder / FILE).exists():
            raise UserError(
                f"There is no run {folder.name!r}, as {folder / FILE} is missing. Check the name and the workspace."
            )
        metadata = read_versioned(folder / FILE, FORMAT_VERSION)
        return cls(folder, metadata["id"], metadata["recipe"], metadata["dataset"], read_spec(metadata))

    @classmethod
    def trained(cls, folder: Location) -> Run:
        run = cls.load(folder)
        if not run.files.model.exists():
            raise UserError(
                f"The run {folder.name!r} has not finished training, and has no model/checkpoint.json. "
                "Repeat its command to resume it."
            )
        return run

    @classmethod
    def find_or_new(cls, folder: Location, recipe: str, dataset: str, spec: ModelSpec) -> Run:
        """The run of this name if it is the same run, or a new one. Nothing is written."""
        if not (folder / FILE).exists():
            if RunFiles(folder).model.exists() or RunFiles(folder).checkpoint.exists():
                raise UserError(f"{folder / FILE} is missing. Restore it, or delete {folder} to train again.")
            spec.config.require_startable()
            return cls(folder, uuid.uuid4().hex, recipe, dataset, spec)
        old = cls.load(folder)
        if old.spec.dataset_digest != spec.dataset_digest:
            raise UserError(f"The run {folder.name!r} was made with another dataset. Choose another --name.")
        require_same(f"The run {folder.name!r}", old.spec.config.identity(), spec.config.identity())
        return cls(folder, old.id, old.recipe, dataset, replace(spec, backbone=old.spec.backbone))

    def save(self) -> None:
        metadata = {"format_version": FORMAT_VERSION, "id": self.id, "recipe": self.recipe, "dataset": self.dataset}
        (self.folder / FILE).write(json.dumps(metadata | self.spec.metadata(), indent=1).encode())

    def scores(self) -> dict[str, Any]:
        return dict(read_json(self.files.scores)) if self.files.scores.exists() else {}


def set_aside(workspace: Workspace, name: str, dataset: str, digest: str) -> str | None:
    """Free the name of a run whose dataset has been packed again since. Returns the run's new name."""
    if not ((folder := workspace.run(name)) / FILE).exists():
        return None
    if (old := Run.load(folder)).dataset != dataset or old.spec.dataset_digest == digest:
        return None
    target = workspace.run(f"{name[:80]}-{old.id[:8]}")
    with folder.lock():
        paths = sorted((entry.path for entry in folder.walk(lambda name: name.startswith("."))), key=FILE.__eq__)
        for path in paths:  # run.json comes last, so that the same command goes on after a kill.
            (folder / path).move_to(target / path)
    return target.name

"""run.json: which run a name stands for, so that the same command resumes it and no other can."""

import json
import uuid
from dataclasses import dataclass, replace
from typing import Any

from data_prep.errors import UserError
from data_prep.serialization import read_json
from data_prep.storage import Location
from orchestrator.runs import config_file
from orchestrator.runs.results import FORMAT_VERSION, read_run, require_same
from orchestrator.runs.results import RUN_FILE as FILE
from orchestrator.workspace import Workspace
from wsl_models.config import RunConfig
from wsl_models.run import RunFiles, read_spec
from wsl_models.spec import ModelSpec


def lacked_keys(folder: Location, config: RunConfig) -> set[str]:
    is_there = config.added and (folder / FILE).exists()
    return config.added.keys() - read_run(folder)["config"].keys() if is_there else set()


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
        metadata = read_run(folder)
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
        """A run that lacked some keys goes on lacking them, so that its own command still finds it."""
        metadata = {"format_version": FORMAT_VERSION, "id": self.id, "recipe": self.recipe, "dataset": self.dataset}
        content: dict[str, Any] = metadata | self.spec.metadata()
        for key in lacked_keys(self.folder, self.spec.config):
            del content["config"][key]
        (self.folder / FILE).write(json.dumps(content, indent=1).encode())
        self.save_settings()

    def save_settings(self) -> None:
        settings = config_file.as_settings(self.spec.config)
        (self.folder / config_file.FILE).write(config_file.as_yaml(settings, self.recipe, self.dataset))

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

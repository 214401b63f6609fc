"""The workspace: datasets, feature caches and runs, in a folder or on S3."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from data_prep.errors import UserError
from data_prep.serialization import digest_of
from data_prep.storage import MARKER, LocalLocation, Location, locate

DEFAULT = "wslab-workspace"
VARIABLE = "WSLAB_WORKSPACE"


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"\w[\w .,=+-]{0,127}", text))


def as_name(text: str) -> str:
    """The text if it can be a name, and otherwise the nearest that can, with a hash."""
    if is_name(text) and len(text.encode(errors="replace")) < 200:
        return text
    return re.sub(r"[^\w.,=+-]+", "_", text, flags=re.ASCII)[:100].lstrip("_.,=+-") + f"_{digest_of(text)[:8]}"


def mark(folder: Location) -> None:
    """Mark what we write, so that neither `pack`, git nor a Ray job's upload takes it in."""
    if not (folder / MARKER).exists():
        (folder / ".gitignore").write(b"*\n")
        (folder / MARKER).write(b"")


@dataclass(frozen=True)
class Workspace:
    root: Location

    @classmethod
    def at(cls, address: str | os.PathLike[str] | None = None) -> Workspace:
        return cls(locate(address or os.environ.get(VARIABLE) or DEFAULT))

    def create(self) -> None:
        for name in ("datasets", "features", "runs", "sweeps", "scores"):
            mark(self.root / name)

    def dataset(self, reference: str) -> Location:
        """A bare name is in the workspace, unless only the current folder has a dataset of that name."""
        if is_name(reference):
            inside = self.root / "datasets" / reference
            if not Path(reference, "manifest.json").is_file() or (inside / "manifest.json").exists():
                return inside
        return locate(reference)

    def reference(self, dataset: Location) -> str:
        """What `dataset` turns back into this location, even after the workspace has moved."""
        return dataset.name if dataset.parent == self.root / "datasets" else str(dataset)

    def run(self, name: str) -> Location:
        return self._named("run", name)

    def find_run(self, reference: str | os.PathLike[str]) -> Location:
        """A stored run, by its name or else by its folder's path."""
        if isinstance(reference, str) and is_name(reference):
            inside = self.run(reference)
            if not Path(reference, "run.json").is_file() or (inside / "run.json").exists():
                return inside
        return locate(reference)

    def names(self) -> list[str]:
        """Of the runs, sweeps and saved scores."""
        paths = (entry.path for kind in ("runs", "sweeps") for entry in (self.root / kind).walk())
        names = {path.partition("/")[0] for path in paths if path.partition("/")[2] in ("run.json", "sweep.json")}
        saved = (entry.path for entry in (self.root / "scores").walk() if entry.path.endswith(".json"))
        return sorted(names | {path.removesuffix(".json") for path in saved})

    def saved(self, name: str) -> Location:
        return self._named("score", name).parent / f"{name}.json"

    def sweep(self, name: str) -> Location:
        return self._named("sweep", name)

    def _named(self, kind: str, name: str) -> Location:
        if not is_name(name):
            raise UserError(f"{name!r} cannot name a {kind}. Use up to 128 letters, digits, spaces and `_.,=+-`.")
        return self.root / f"{kind}s" / name

    @property
    def features(self) -> Location:
        return self.root / "features"

    @property
    def tracking(self) -> Path:
        """The default MLflow store. SQLite needs a disk, so an S3 workspace keeps it in the current folder."""
        root = self.root.path if isinstance(self.root, LocalLocation) else Path(DEFAULT).absolute()
        return root / "mlflow"

"""manifest.json: what a dataset holds. It is written last, so a dataset is whole or absent."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from data_prep.errors import UserError
from data_prep.storage import Location

FORMAT_VERSION = 1
FILE = "manifest.json"
Role = Literal["train", "select", "score", "other"]


def digest_of(value: Any) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def read_versioned(file: Location, newest: int) -> dict[str, Any]:
    """Read one of our JSON files, unless a later wslab wrote it."""
    try:
        content = json.loads(file.read())
        version = content["format_version"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{file} is damaged, or is not wslab's. Restore it, or use another folder.") from None
    if version > newest:
        raise UserError(f"{file} has format version {version}, and this wslab reads up to {newest}. Upgrade wslab.")
    return dict(content)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ClassEntry(Frozen):
    name: str
    id: str


class StoredFile(Frozen):
    file: str = Field(pattern=r"^[\w-]+\.\w+$")
    size: int
    sha256: str


class Shard(StoredFile):
    samples: int


class SplitInfo(Frozen):
    role: Role
    samples: int
    with_boxes: int
    with_masks: int
    shards: list[Shard]

    @property
    def annotated(self) -> bool:
        return bool(self.with_boxes or self.with_masks)


class Skipped(Frozen):
    name: str
    split: str
    cause: str


class Manifest(Frozen):
    format_version: int = FORMAT_VERSION
    digest: str
    """Of the classes, the roles and every byte of the shards."""
    plan: str
    """Of the names, sizes, annotations and options: a differing source is known before it is read."""
    layout: str
    max_side: int | None
    classes: list[ClassEntry]
    splits: dict[str, SplitInfo]
    index: StoredFile
    skipped: list[Skipped]
    notes: list[str]

    @classmethod
    def load(cls, dataset: Location) -> "Manifest":
        try:
            return cls.model_validate(read_versioned(dataset / FILE, FORMAT_VERSION))
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(f"There is no dataset at {dataset}. Make one with `wslab pack SOURCE DATASET`.") from None
        except ValueError:
            raise UserError(f"{dataset / FILE} is damaged. Restore it, or pack the dataset again.") from None

    def split_with(self, role: Role) -> str | None:
        return next((name for name, split in self.splits.items() if split.role == role), None)

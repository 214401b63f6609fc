"""manifest.json: what a dataset holds. It is written last, so a dataset is whole or absent."""

from typing import Literal

from pydantic import Field

from data_prep.errors import DamagedFile, UserError
from data_prep.serialization import StrictModel, read_versioned
from data_prep.storage import Location

FORMAT_VERSION = 1
FILE = "manifest.json"
Role = Literal["train", "select", "score", "other"]


class ClassEntry(StrictModel):
    name: str
    id: str


class StoredFile(StrictModel):
    file: str = Field(pattern=r"^[\w-]+\.\w+$")
    size: int
    sha256: str


class Shard(StoredFile):
    samples: int


class SplitInfo(StrictModel):
    role: Role
    samples: int
    with_boxes: int
    with_masks: int
    shards: list[Shard]

    @property
    def annotated(self) -> bool:
        return bool(self.with_boxes or self.with_masks)


class Skipped(StrictModel):
    name: str
    split: str
    cause: str


class Manifest(StrictModel):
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
    def load(cls, dataset: Location) -> Manifest:
        try:
            return cls.model_validate(read_versioned(dataset / FILE, FORMAT_VERSION))
        except FileNotFoundError, NotADirectoryError:
            raise UserError(
                f"There is no dataset at {dataset}, as it has no {FILE}. Make one with `wslab pack SOURCE DATASET`."
            ) from None
        except ValueError:
            raise DamagedFile(f"{dataset / FILE} is damaged. Restore it, or pack the dataset again.") from None

    def split_with(self, role: Role) -> str | None:
        return next((name for name, split in self.splits.items() if split.role == role), None)

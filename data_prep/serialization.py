"""What our stored JSON files share: hashes, format versions and strict fields."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel, ConfigDict

from data_prep.errors import DamagedFile, UserError
from data_prep.storage import Location


def digest_of(value: Any) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _damaged(file: Location) -> DamagedFile:
    return DamagedFile(f"{file} is damaged, or is not wslab's. Restore it, or use another folder.")


def read_json(file: Location) -> Any:
    """One of our own files."""
    try:
        return json.loads(file.read())
    except ValueError:
        raise _damaged(file) from None


def read_versioned(file: Location, newest: int) -> dict[str, Any]:
    """The same, unless a later wslab wrote it."""
    if not isinstance(content := read_json(file), dict) or not isinstance(
        version := content.get("format_version"), int
    ):
        raise _damaged(file)
    if version > newest:
        raise UserError(f"{file} has format version {version}, and this wslab reads up to {newest}. Upgrade wslab.")
    return dict(content)


class StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

"""Reading a packed dataset, from a folder or from S3. Every record read is checked against the index."""

import functools
import zlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_prep import index, local_copy, records
from data_prep.errors import DamagedShard, UserError
from data_prep.geometry import Box, Size
from data_prep.manifest import Manifest, Role, Shard
from data_prep.masks import Mask, decode_mask
from data_prep.storage import Location

NO_TAG = -1


class Truth(NamedTuple):
    """What an image is scored against."""

    size: Size
    tags: list[int]
    boxes: list[Box]
    mask: Mask | None


class Dataset:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.manifest = Manifest.load(location)

    @functools.cached_property
    def index(self) -> pa.Table:
        return index.load(self.location, self.manifest.index)

    @property
    def class_names(self) -> list[str]:
        return [entry.name for entry in self.manifest.classes]

    def split(self, name: str) -> "Split":
        start = 0
        for other, info in self.manifest.splits.items():
            if other == name:
                return Split(self.location, name, info.shards, self.index.slice(start, info.samples))
            start += info.samples
        raise UserError(f"{self.location} has no split {name!r}. It has: {', '.join(self.manifest.splits)}.")

    def name_of(self, role: Role) -> str:
        name = self.manifest.split_with(role)
        if name is None:
            listed = ", ".join(f"{name} ({info.role})" for name, info in self.manifest.splits.items())
            raise UserError(f"{self.location} has no split to {role} on. It has: {listed}.")
        return name


class Split:
    """Samples by row number. Rows run through the shards in order."""

    def __init__(self, location: Location, name: str, shards: list[Shard], rows: pa.Table) -> None:
        self.location, self.name, self.shards, self.rows = location, name, shards, rows
        self.shard_sizes = [shard.samples for shard in shards]
        self._shard_ends = np.cumsum(self.shard_sizes)
        self._offsets, self._sizes, self._checksums = (rows[c].to_numpy() for c in ("offset", "size", "checksum"))
        tags = rows["tags"].combine_chunks()
        self._tags, self._tag_ends = tags.values.to_numpy(), tags.offsets.to_numpy()

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def image_hashes(self) -> bytes:
        """Each image's 16 bytes in turn: they identify the images and their order, whatever their annotations."""
        column = self.rows["image_hash"]
        return b"".join(b"".join(column.slice(start, 65536).to_pylist()) for start in range(0, len(self), 65536))

    def name_at(self, row: int) -> str:
        return str(self.rows["name"][row].as_py())

    def rows_with_masks(self) -> list[int]:
        return np.flatnonzero(self.rows["has_mask"].to_numpy()).tolist()

    def tags(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """A row of class indices for each sample, padded with NO_TAG."""
        starts, ends = self._tag_ends[rows, None], self._tag_ends[rows + 1, None]
        at = starts + np.arange((ends - starts).max(initial=1))
        padded = np.full(at.shape, NO_TAG, np.int64)
        padded[at < ends] = self._tags[at[at < ends]]
        return padded

    def image(self, row: int) -> bytes:
        return next(iter(self._record(row).values()))

    def truth(self, row: int) -> Truth:
        facts = self.rows.slice(row, 1).to_pylist()[0]
        mask = decode_mask(self._record(row)[records.MASK]) if facts["has_mask"] else None
        return Truth((facts["width"], facts["height"]), facts["tags"], [Box(**box) for box in facts["boxes"]], mask)

    def check_sizes(self) -> None:
        """Find a missing or cut shard now, with one listing, and not hours into a run."""
        sizes = {entry.path: entry.size for entry in self.location.walk()}
        for shard in self.shards:
            if fault := size_fault(shard, sizes.get(shard.file)):
                raise self._damaged(shard, fault)

    def _record(self, row: int) -> dict[str, bytes]:
        shard = self.shards[np.searchsorted(self._shard_ends, row, side="right")]
        file = self.location / shard.file
        for _ in range(2):  # The fault may be in this machine's copy alone.
            try:
                record = local_copy.read_through(file, shard.size, int(self._offsets[row]), int(self._sizes[row]))
            except FileNotFoundError:
                raise self._damaged(shard, "it is missing") from None
            if len(record) == self._sizes[row] and zlib.crc32(record) == self._checksums[row]:
                return records.members(record)
            local_copy.forget(file)
        raise self._damaged(shard, f"the checksum of {self.name_at(row)} is wrong")

    def _damaged(self, shard: Shard, fault: str) -> DamagedShard:
        return DamagedShard(f"Shard {self.location / shard.file} is damaged: {fault}. Restore it, or pack again.")


def size_fault(shard: Shard, size: int | None) -> str | None:
    if size is None:
        return "it is missing"
    return None if size == shard.size else f"it has {size:,} bytes, not {shard.size:,}"

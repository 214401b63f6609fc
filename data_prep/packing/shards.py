"""Packing one shard: the unit of work that runs in parallel, and that a resumed pack keeps."""

import hashlib
import json
import zlib
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from data_prep.dataset import index, records
from data_prep.dataset.manifest import Shard, Skipped
from data_prep.errors import BadFile
from data_prep.sources.files import SourceFiles
from data_prep.sources.sample import Sample
from data_prep.storage import Location
from data_prep.storage.checked import read_checked, write_checked

RECEIPTS = ".packing"


@dataclass(frozen=True)
class ShardTask:
    source: SourceFiles
    target: Location
    split: str
    number: int
    samples: list[Sample]
    classes: int
    max_side: int | None
    fingerprint: str
    """Changes with the samples, their files or the options."""

    @property
    def receipt(self) -> Location:
        return self.target / RECEIPTS / self.fingerprint


@dataclass(frozen=True)
class PackedShard:
    shard: Shard | None
    """None if every sample was bad."""
    rows: pa.Table
    skipped: list[Skipped]


def pack_shard(task: ShardTask) -> PackedShard:
    """Write the shard under a name that holds its hash, so that it can overwrite nothing but its own twin."""
    rows: list[dict[str, Any]] = []
    skipped, sha256, size = [], hashlib.sha256(), 0
    with task.target.scratch() as scratch:
        with scratch.open("wb") as file:
            for sample, read in task.source.read_ahead(task.samples):
                try:
                    record, row = records.encode(sample, read, task.classes, task.max_side)
                except BadFile as error:
                    name, cause = records.as_unicode(sample.image), records.as_unicode(str(error))
                    skipped.append(Skipped(name=name, split=task.split, cause=cause))
                    continue
                rows.append(row | {"offset": size, "size": len(record), "checksum": zlib.crc32(record)})
                size += file.write(record)
                sha256.update(record)
            if not rows:
                return PackedShard(None, index.SCHEMA.empty_table(), skipped)
            # The last record takes in the tar's ending, so that every byte of a shard is under some checksum.
            size += file.write(records.END_OF_SHARD)
            sha256.update(records.END_OF_SHARD)
            rows[-1]["size"] += len(records.END_OF_SHARD)
            rows[-1]["checksum"] = zlib.crc32(records.END_OF_SHARD, rows[-1]["checksum"])
        name = f"{task.split}-{task.number:06d}-{sha256.hexdigest()[:12]}.tar"
        (task.target / name).put(scratch)

    shard = Shard(file=name, size=size, sha256=sha256.hexdigest(), samples=len(rows))
    table = pa.Table.from_pylist([row | {"shard": name} for row in rows], index.SCHEMA)
    if not skipped:  # A bad file is tried again, since mending its permissions leaves no trace in the listing.
        write_checked(task.receipt, shard.model_dump_json().encode() + b"\n" + index.to_bytes(table))
    return PackedShard(shard, table, skipped)


def recall_shard(task: ShardTask) -> PackedShard | None:
    """What an interrupted pack made of this task, if its shard is still there."""
    if (receipt := read_checked(task.receipt)) is None:
        return None
    header, _, rows = receipt.partition(b"\n")
    shard = Shard(**json.loads(header))
    return PackedShard(shard, index.from_bytes(rows), []) if (task.target / shard.file).size() == shard.size else None

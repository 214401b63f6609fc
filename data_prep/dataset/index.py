"""The Parquet index: a row a sample, in the order of the shards."""

import hashlib
import io
import json
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from data_prep.dataset.manifest import StoredFile
from data_prep.errors import UserError
from data_prep.storage import Location

_BOX = pa.struct(
    [(edge, pa.float64()) for edge in ("x0", "y0", "x1", "y1")]
    + [("label", pa.int32()), ("crowd", pa.bool_()), ("difficult", pa.bool_())]
)
SCHEMA = pa.schema(
    [
        ("key", pa.string()),
        ("name", pa.string()),
        ("split", pa.string()),
        ("shard", pa.string()),
        ("offset", pa.int64()),
        ("size", pa.int64()),
        ("checksum", pa.uint32()),
        ("image_hash", pa.binary(16)),
        ("tags", pa.list_(pa.int32())),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("boxes", pa.list_(_BOX)),
        ("has_mask", pa.bool_()),
    ]
)
LISTED_AS = "listed_as"
"""A further column, from a COCO file: each image's id and file name, as JSON."""


def image_hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def to_bytes(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd", use_dictionary=["split", "shard"])
    return buffer.getvalue()


def from_bytes(data: bytes, columns: Sequence[str] = SCHEMA.names) -> pa.Table:
    """Each column in one chunk. Read together, they would leave Arrow's allocator holding as much again."""
    file, arrays = pq.ParquetFile(pa.BufferReader(data)), {}
    for name in columns:
        arrays[name] = file.read([name], use_threads=False).combine_chunks()[name].cast(SCHEMA.field(name).type)
        pa.default_memory_pool().release_unused()
    return pa.table(arrays)


def save(table: pa.Table, dataset: Location, listed_as: Mapping[tuple[str | None, str], str]) -> StoredFile:
    """`listed_as` is by split and key."""
    if listed_as:
        keys = zip(table["split"].to_pylist(), table["key"].to_pylist(), strict=True)
        table = table.append_column(LISTED_AS, pa.array(list(map(listed_as.get, keys)), pa.string()))
    data = to_bytes(table)
    sha256 = hashlib.sha256(data).hexdigest()
    stored = StoredFile(file=f"index-{sha256[:12]}.parquet", size=len(data), sha256=sha256)
    (dataset / stored.file).write(data)
    return stored


def _checked(dataset: Location, stored: StoredFile) -> bytes:
    file = dataset / stored.file
    data = file.read() if file.exists() else b""
    if hashlib.sha256(data).hexdigest() != stored.sha256:
        raise UserError(f"The index {file} is missing or damaged. Restore it, or pack the dataset again.")
    return data


def load(dataset: Location, stored: StoredFile, columns: Sequence[str] = SCHEMA.names) -> pa.Table:
    return from_bytes(_checked(dataset, stored), columns)


def load_listed_as(dataset: Location, stored: StoredFile) -> list[tuple[int | str, str]] | None:
    file = pq.ParquetFile(pa.BufferReader(_checked(dataset, stored)))
    has_column = LISTED_AS in file.schema_arrow.names
    return list(map(json.loads, file.read([LISTED_AS])[LISTED_AS].to_pylist())) if has_column else None

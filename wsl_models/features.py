"""The feature cache: a frozen backbone's tokens for one view of one split, in small files that are whole or absent."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import math
import threading
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from data_prep import local_copy
from data_prep.errors import Busy, UserError
from data_prep.manifest import digest_of
from data_prep.parallel import thread_map
from data_prep.progress import Progress
from data_prep.reader import Split
from data_prep.storage import Location
from wsl_models.backbone import FrozenBackbone
from wsl_models.coding import Coding
from wsl_models.group import Group
from wsl_models.views import Rows, View

VERSION = 2
"""Raise this when the same settings come to give other features."""
CHUNK_BYTES = 4_000_000
MAX_STRIPES = 256
CALLS_A_STRIPE = {"cpu": 4, "cuda": 32}
"""A stripe is the run of chunks that one process takes on. It must be long enough to keep the device busy."""
DEFAULT_LIMIT_GB = 2000
DISK_SHARE = 0.9
"""A cache leaves the rest of the free space for checkpoints and other programs."""


def _each_hash(hashes: bytes) -> Iterator[bytes]:
    return (hashes[at : at + 16] for at in range(0, len(hashes), 16))


class FeatureCache:
    def __init__(self, root: Location, split: Split, view: View, backbone: FrozenBackbone, bits: int = 16) -> None:
        self.root, self.split, self.view, self.backbone = root, split, view, backbone
        self.coding = Coding(bits, backbone.info.width)
        self.about = {
            "version": VERSION,
            "view": dataclasses.asdict(view),
            "backbone": backbone.info.model_dump(exclude={"name"}),
            "bf16": backbone.bf16,
            "coding": dataclasses.asdict(self.coding),
            "chunk_bytes": CHUNK_BYTES,
        }
        self.family = root / digest_of(self.about)
        """Holds this cache, and those that differ from it only in their images."""
        self.folder = self.family / hashlib.sha256(split.image_hashes).hexdigest()[:32]
        self.shape = (backbone.info.tokens(view.side), self.coding.token_bytes)
        self.row_bytes = math.prod(self.shape)
        self.total_bytes = len(split) * self.row_bytes
        self.chunk_rows = max(1, CHUNK_BYTES // self.row_bytes)
        self.chunks = range(math.ceil(len(split) / self.chunk_rows))
        self._mending = threading.Lock()

    def missing(self) -> list[int]:
        sizes = {entry.path: entry.size for entry in self.folder.walk()}
        return [chunk for chunk in self.chunks if sizes.get(self._file(chunk).name) != self._bytes(chunk)]

    def missing_bytes(self) -> int:
        return sum(map(self._bytes, self.missing()))

    def build(self, group: Group, progress: Progress) -> None:
        """Compute what is missing. Every process that wants this cache, of any run, takes stripes as they come."""
        if missing := set(self.missing()):
            stage, total = f"Features of {self.split.name} at {self.view}", len(self.split)
            done = total - sum(len(self._rows(chunk)) for chunk in missing)
            progress(stage, done, total)
            for stripe in self._claim(missing):
                with contextlib.closing(self._fill(stripe, group)) as filled:
                    for chunk in filled:
                        progress(
                            stage, done := min(max(done, chunk * self.chunk_rows) + self.chunk_rows, total - 1), total
                        )
            progress(stage, total, total)
            if group.rank == 0:
                self._join_family()
        group.barrier()

    def _claim(self, missing: set[int]) -> Iterator[list[int]]:
        """Chunks that are this process's to compute until it asks for more. It waits last for those of others."""
        images = CALLS_A_STRIPE[self.backbone.device.type] * self.backbone.images_a_call(self.view.side)
        length = max(math.ceil(len(self.chunks) / MAX_STRIPES), math.ceil(images / self.chunk_rows))

        def absent(first: int) -> list[int]:
            return [c for c in self.chunks[first : first + length] if self._file(c).size() != self._bytes(c)]

        others = []
        for first in sorted({chunk - chunk % length for chunk in missing}):
            try:
                with (self.folder / f"locks/{first}").lock(glance=True):
                    yield absent(first)
            except Busy:
                others.append(first)
        for first in filter(absent, others):
            with (self.folder / f"locks/{first}").lock_when_free():
                yield absent(first)

    def _fill(self, chunks: list[int], group: Group) -> Generator[int]:
        """Decoding, the backbone and writing overlap. Yields each chunk once it is stored."""
        rows = [row for chunk in chunks for row in self._rows(chunk).tolist()]
        known = dict(zip(rows, map(self._borrow, rows), strict=True)) if self._lenders else {}
        fresh = self._compute([row for row in rows if known.get(row) is None], group)

        def gathered(chunk: int) -> tuple[int, list[bytes | memoryview]]:
            return chunk, [known.get(row) or next(fresh) for row in self._rows(chunk).tolist()]

        def store(item: tuple[int, list[bytes | memoryview]]) -> int:
            self._file(item[0]).write(b"".join(item[1]))
            return item[0]

        yield from thread_map(store, map(gathered, chunks), group.loaders)

    def _compute(self, rows: list[int], group: Group) -> Iterator[memoryview]:
        images, size = self.view.stream(self.split, rows, group.loaders), self.backbone.images_a_call(self.view.side)

        def stacked(some: list[NDArray[np.uint8]]) -> Tensor:
            batch = group.staging(len(some), *some[0].shape)
            np.stack(some, out=batch.numpy())
            return batch

        batches = thread_map(stacked, iter(lambda: list(itertools.islice(images, size)), []), threads=1)
        for stored in group.fetched(self.coding.encode(self.backbone(batch)) for batch in batches):
            yield from (row.reshape(-1).data for row in stored.numpy())

    @functools.cached_property
    def _lenders(self) -> dict[bytes, tuple[Location, int]]:
        """Where the family already has images of this split. An augmented view depends on the row, so it has none."""
        wanted, found = set(_each_hash(self.split.image_hashes)), dict[bytes, tuple[Location, int]]()
        for entry in () if self.view.augmentation else (self.family / "members").walk(lambda name: name[0] == "."):
            with contextlib.suppress(FileNotFoundError):
                hashes = (self.family / "members" / entry.path).read().partition(b"\n")[2]
                folder = self.family / entry.path
                found |= {image: (folder, row) for row, image in enumerate(_each_hash(hashes)) if image in wanted}
        return found

    def _borrow(self, row: int) -> bytes | None:
        with contextlib.suppress(KeyError, FileNotFoundError):
            folder, there = self._lenders[self.split.image_hashes[16 * row : 16 * row + 16]]
            chunk, at = divmod(there, self.chunk_rows)
            data = (folder / self._file(chunk).name).read(at * self.row_bytes, self.row_bytes)
            return data if len(data) == self.row_bytes else None
        return None

    def _join_family(self) -> None:
        """List this cache's images for others to borrow, and delete the cache of this split's earlier content."""
        members, origin = self.family / "members", json.dumps([str(self.split.location), self.split.name]).encode()
        for entry in list(members.walk(lambda name: name[0] == "." or name == self.folder.name)):
            with contextlib.suppress(FileNotFoundError):
                if (members / entry.path).read(0, len(origin)) == origin:
                    (members / entry.path).delete()
                    (self.family / entry.path).delete()
        (self.family / "about.json").write(json.dumps(self.about).encode())
        (members / self.folder.name).write(origin + b"\n" + self.split.image_hashes)

    def load(self, rows: Rows) -> Tensor:
        """Stored bytes, for `coding` to decode on the device."""
        stored = Group(self.backbone.device).staging(len(rows), *self.shape)
        wanted: dict[int, list[tuple[int, memoryview]]] = defaultdict(list)
        for row, place in zip(rows.tolist(), stored.flatten(1).numpy(), strict=True):
            wanted[row // self.chunk_rows].append((row % self.chunk_rows * self.row_bytes, place.data))
        for chunk, parts in wanted.items():
            if not local_copy.read_into(self._file(chunk), self._bytes(chunk), parts):
                data = self._mend(chunk)
                for offset, place in parts:
                    place[:] = data[offset : offset + self.row_bytes]
        return stored

    def _mend(self, chunk: int) -> bytes:
        """The cache may be deleted at any time."""
        with self._mending:
            data = b"".join(self._compute(self._rows(chunk).tolist(), Group(self.backbone.device)))
            self._file(chunk).write(data)
            local_copy.forget(self._file(chunk))
        return data

    def _rows(self, chunk: int) -> Rows:
        return np.arange(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, len(self.split)))

    def _bytes(self, chunk: int) -> int:
        return min(self.chunk_rows, len(self.split) - chunk * self.chunk_rows) * self.row_bytes

    def _file(self, chunk: int) -> Location:
        return self.folder / f"{chunk:07d}.tokens"


def require_room(caches: Sequence[FeatureCache]) -> None:
    """Refuse caches that the workspace cannot hold."""
    if not caches:
        return
    total = sum(cache.total_bytes for cache in caches)
    needed, folder = sum(cache.missing_bytes() for cache in caches), caches[0].root
    limit = local_copy.gigabytes_setting("WSLAB_FEATURE_CACHE_GB", DEFAULT_LIMIT_GB)
    mend = "Set features=live to train with no cache, or feature_bits=8 to halve it, or lower views="
    if needed and total > limit:
        raise UserError(
            f"The feature cache needs {total / 1e9:.3g} GB, over the limit of {limit / 1e9:.3g} GB. "
            f"{mend}, or raise WSLAB_FEATURE_CACHE_GB."
        )
    if needed > (room := DISK_SHARE * folder.free_bytes()):
        raise UserError(
            f"The feature cache needs {needed / 1e9:.3g} GB, and {folder} has room for {room / 1e9:.3g} GB. "
            f"{mend}, or use another workspace."
        )

"""The feature cache: a frozen backbone's tokens for one view of one split, in small files that are whole or absent."""

import contextlib
import dataclasses
import functools
import hashlib
import math
import os
import threading
from collections.abc import Generator, Iterator, Sequence
from itertools import batched

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from data_prep.dataset.reader import Split
from data_prep.errors import Busy, UserError
from data_prep.events import FeatureProgress, Reporter
from data_prep.parallel import IO_THREADS, thread_map
from data_prep.serialization import digest_of
from data_prep.storage import Location, local_copy
from data_prep.storage.row_files import RowFiles, Rows
from wsl_models.backbone import FrozenBackbone
from wsl_models.features.family import Family
from wsl_models.features.quantize import Quantizer
from wsl_models.features.views import View
from wsl_models.runtime.distributed import WorkerGroup, core_map, even_parts

VERSION = 3
"""Raise this when the same settings come to give other features."""
CHUNK_BYTES = int(os.environ.get("WSLAB_CHUNK_BYTES") or 4_000_000)
"""The variable lets a rehearsal with tiny features have as many chunks as a real run."""
MAX_STRIPES = 256
CALLS_A_STRIPE = {"cpu": 4, "cuda": 32}
"""A stripe is the run of chunks that one process takes on. It must be long enough to keep the device busy."""
ENOUGH_IMAGES = 8192
"""For a stripe, however small the view: decoding them takes no less."""
DEFAULT_LIMIT_GB = 2000
DISK_SHARE = 0.9
"""A cache leaves the rest of the free space for checkpoints and other programs."""


class FeatureCache:
    def __init__(self, root: Location, split: Split, view: View, backbone: FrozenBackbone, bits: int = 16) -> None:
        self.root, self.split, self.view, self.backbone = root, split, view, backbone
        self.quantizer = Quantizer(bits, backbone.width)
        self.about = {
            "version": VERSION,
            "view": dataclasses.asdict(view),
            "backbone": backbone.info.model_dump(exclude={"name"}),
            "precision": backbone.precision,
            "coding": dataclasses.asdict(self.quantizer),
            "chunk_bytes": CHUNK_BYTES,
        } | ({"variant": backbone.variant} if backbone.variant else {})
        self.family = Family(root / digest_of(self.about))
        self.folder = self.family.folder / hashlib.sha256(split.image_hashes).hexdigest()[:32]
        self.shape = (backbone.info.tokens(view.side), self.quantizer.token_bytes)
        self.row_bytes = math.prod(self.shape)
        self.total_bytes = len(split) * self.row_bytes
        self.chunk_rows = max(1, CHUNK_BYTES // self.row_bytes)
        self.files = RowFiles(self.folder, len(split), self.row_bytes, self.chunk_rows)
        self._mending = threading.Lock()

    def missing(self) -> list[int]:
        return self.files.missing(self.files.chunks)

    def missing_bytes(self) -> int:
        return sum(map(self.files.size, self.missing()))

    def stripes(self, missing: Sequence[int], device_type: str) -> list[range]:
        """The runs of chunks that hold the missing ones."""
        chunks = self.files.chunks
        images = CALLS_A_STRIPE[device_type] * self.backbone.info.images_a_call(self.view.side, device_type)
        length = max(math.ceil(len(chunks) / MAX_STRIPES), math.ceil(min(images, ENOUGH_IMAGES) / self.chunk_rows))
        return [chunks[first : first + length] for first in sorted({chunk - chunk % length for chunk in missing})]

    def build(self, group: WorkerGroup, report: Reporter) -> None:
        """Compute what is missing. Each worker has a share of the stripes, which other runs may take from it."""
        if not (missing := group.from_first(self.missing)):
            return
        stripes = self.stripes(missing, self.backbone.device.type)
        mine = stripes[group.share(len(stripes))]
        title, total = f"Features of {self.split.name} at {self.view}", len(self.split)
        before = done = max(0, total - len(missing) * self.chunk_rows)
        report(FeatureProgress(title, done, total))
        for chunks in self._claim(mine):
            with contextlib.closing(self._fill(chunks, group)) as filled:
                for chunk in filled:  # The other workers are taken to be as far through their shares.
                    reached = (chunk + 1 - mine[0].start) / (mine[-1].stop - mine[0].start)
                    done = min(max(done, before + int(reached * (total - before))), total - 1)
                    report(FeatureProgress(title, done, total))
        group.barrier()
        report(FeatureProgress(title, total, total))
        if group.rank == 0:
            self.family.join(self.folder.name, self.split, self.about)

    def _claim(self, stripes: list[range]) -> Iterator[list[int]]:
        """Chunks that are this process's to compute until it asks for more. It waits last for those of others."""

        def downloads(coming: Sequence[range]) -> list[local_copy.Download]:
            rows = np.concatenate([np.arange(s.start * self.chunk_rows, s.stop * self.chunk_rows) for s in coming])
            rows = rows[rows < len(self.split)]
            for _, there in self._lenders:
                rows = rows[there[rows] < 0]
            return self.split.downloads(rows)

        others = []
        for stripe in local_copy.prefetched(stripes, max(map(len, stripes), default=0) * self.chunk_rows, downloads):
            try:
                with (self.folder / f"locks/{stripe.start}").lock(blocking=False):
                    yield self.files.missing(stripe)
            except Busy:
                others.append(stripe)
        for stripe in filter(self.files.missing, others):
            with (self.folder / f"locks/{stripe.start}").lock_when_free():
                yield self.files.missing(stripe)

    def _fill(self, chunks: list[int], group: WorkerGroup) -> Generator[int]:
        """Decoding, the backbone and writing overlap. Yields each chunk once it is stored."""
        rows = [row for chunk in chunks for row in self.files.rows_of(chunk).tolist()]
        known = self._borrow(np.array(rows, np.int64))
        fresh = self._compute([row for row in rows if row not in known], group)

        def gathered(chunk: int) -> tuple[int, list[memoryview]]:
            return chunk, [known.get(row) or next(fresh) for row in self.files.rows_of(chunk).tolist()]

        def store(item: tuple[int, list[memoryview]]) -> int:
            self.files.write(item[0], b"".join(item[1]))
            return item[0]

        with contextlib.closing(fresh):
            yield from thread_map(store, map(gathered, chunks), IO_THREADS)

    def _compute(self, rows: list[int], group: WorkerGroup) -> Generator[memoryview]:
        for stored in self._on_each_core(rows) if group.has_a_core_each(len(rows)) else self._in_turn(rows, group):
            yield from (row.reshape(-1).data for row in stored.numpy())

    def _on_each_core(self, rows: list[int]) -> Iterator[Tensor]:
        parts = np.array_split(rows, even_parts(len(rows), self.backbone.images_a_call(self.view.side)))
        return core_map(lambda some: self.quantizer.encode(self.backbone(self.view.load(self.split, some))), parts)

    def _in_turn(self, rows: list[int], group: WorkerGroup) -> Iterator[Tensor]:
        images, size = self.view.stream(self.split, rows, group.loaders), self.backbone.images_a_call(self.view.side)

        def stacked(some: Sequence[NDArray[np.uint8]]) -> Tensor:
            batch = group.staging(len(some), *some[0].shape)
            np.stack(some, out=batch.numpy())
            return batch

        batches = thread_map(stacked, batched(images, size), threads=1)
        return group.fetched(self.quantizer.encode(self.backbone(batch)) for batch in batches)

    @functools.cached_property
    def _lenders(self) -> list[tuple[RowFiles, Rows]]:
        """An augmented view depends on the row, so it has none."""
        lenders = () if self.view.augmentation else self.family.lenders(self.folder.name, self.split)
        return [(RowFiles(folder, count, self.row_bytes, self.chunk_rows), rows) for folder, count, rows in lenders]

    def _borrow(self, rows: Rows) -> dict[int, memoryview]:
        found: dict[int, memoryview] = {}
        for files, there in self._lenders:
            wanted = np.setdiff1d(rows[there[rows] >= 0], list(found))
            unread = set(files.read(there[wanted], stored := np.empty((len(wanted), self.row_bytes), np.uint8)))
            found |= {row: stored[at].data for at, row in enumerate(wanted.tolist()) if at not in unread}
            files.close()
        return found

    def load(self, rows: Rows) -> Tensor:
        """Stored bytes, for the quantizer to decode on the device."""
        stored = WorkerGroup(self.backbone.device).staging(len(rows), *self.shape)
        if unread := self.files.read(rows, into := stored.numpy()):
            chunks, places = np.divmod(rows[unread], self.chunk_rows)
            for chunk in set(chunks.tolist()):
                into[np.array(unread)[chunks == chunk]] = self._mend(chunk)[places[chunks == chunk]]
        return stored

    def _mend(self, chunk: int) -> NDArray[np.uint8]:
        """The cache may be deleted or damaged at any time."""
        with self._mending:
            data = b"".join(self._compute(self.files.rows_of(chunk).tolist(), WorkerGroup(self.backbone.device)))
            self.files.write(chunk, data)
        return np.frombuffer(data, np.uint8).reshape(-1, *self.shape)


def has_room(cache: FeatureCache) -> bool:
    try:
        require_room([cache])
    except UserError:
        return False
    return True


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

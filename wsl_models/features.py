"""The feature cache: a frozen backbone's tokens for one view of one split, in small files that are whole or absent."""

import dataclasses
import itertools
import json
import math
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from data_prep import local_copy
from data_prep.errors import UserError
from data_prep.manifest import digest_of
from data_prep.order import share
from data_prep.parallel import thread_map
from data_prep.progress import Progress
from data_prep.reader import Split
from data_prep.storage import Location
from wsl_models.backbone import FrozenBackbone
from wsl_models.group import Group
from wsl_models.views import Rows, View

VERSION = 1
"""Raise this when the same settings come to give other features."""
CHUNK_BYTES = 4_000_000
DEFAULT_LIMIT_GB = 2000
DISK_SHARE = 0.9
"""A cache leaves the rest of the free space for checkpoints and other programs."""


class FeatureCache:
    def __init__(self, root: Location, split: Split, view: View, backbone: FrozenBackbone) -> None:
        self.split, self.view, self.backbone = split, view, backbone
        self.about = {
            "version": VERSION,
            "images": split.images_digest,
            "view": dataclasses.asdict(view),
            "backbone": backbone.info.model_dump(exclude={"name"}),
            "bf16": backbone.bf16,
            "attention": backbone.with_attention,
            "chunk_bytes": CHUNK_BYTES,
        }
        self.folder = root / digest_of(self.about)
        self.shape = (backbone.info.tokens(view.side), backbone.width)
        self.row_bytes = 2 * math.prod(self.shape)
        self.chunk_rows = max(1, CHUNK_BYTES // self.row_bytes)
        self._mending = threading.Lock()

    def missing(self) -> list[int]:
        sizes = {entry.path: entry.size for entry in self.folder.walk()}
        chunks = range(math.ceil(len(self.split) / self.chunk_rows))
        return [chunk for chunk in chunks if sizes.get(self._file(chunk).name) != self._bytes(chunk)]

    def missing_bytes(self) -> int:
        return sum(map(self._bytes, self.missing()))

    def build(self, group: Group, progress: Progress, stage: str) -> None:
        """Compute what is missing, shared among the workers. Decoding, the backbone and writing overlap."""
        missing = group.from_first(self.missing)
        if not missing:
            return
        if group.rank == 0:
            (self.folder / "about.json").write(json.dumps(self.about).encode())
        mine = missing[share(len(missing), group.rank, group.size)]
        together = math.ceil(self.backbone.images_a_call(self.view.side) / self.chunk_rows)

        def computed() -> Iterator[tuple[int, Tensor]]:
            loaded = thread_map(lambda chunk: self.view.load(self.split, self._rows(chunk)), mine, group.loaders)
            for at in range(0, len(mine), together):
                images = torch.cat(list(itertools.islice(loaded, together)))
                yield from zip(
                    mine[at : at + together], self.backbone(images).cpu().split(self.chunk_rows), strict=True
                )
                progress(stage, total - round(todo * (1 - min(at + together, len(mine)) / len(mine))), total)

        total, todo = len(self.split), sum(len(self._rows(chunk)) for chunk in missing)
        progress(stage, total - todo, total)
        for _ in thread_map(lambda item: self._write(*item), computed(), group.loaders):
            pass
        group.barrier()
        progress(stage, total, total)

    def load(self, rows: Rows) -> Tensor:
        tokens = np.empty((len(rows), *self.shape), np.float16)
        for at, row in enumerate(rows.tolist()):
            tokens[at] = np.frombuffer(self._read(row), np.float16).reshape(self.shape)
        return torch.from_numpy(tokens)

    def _read(self, row: int) -> bytes:
        chunk, at = divmod(row, self.chunk_rows)
        try:
            data = local_copy.read_through(self._file(chunk), self._bytes(chunk), at * self.row_bytes, self.row_bytes)
            if len(data) == self.row_bytes:
                return data
        except FileNotFoundError:
            pass
        with self._mending:  # The cache may be deleted at any time.
            tokens = self.backbone(self.view.load(self.split, self._rows(chunk))).cpu()
            self._write(chunk, tokens)
            local_copy.forget(self._file(chunk))
        return tokens[at].numpy().tobytes()

    def _write(self, chunk: int, tokens: Tensor) -> None:
        self._file(chunk).write(tokens.numpy().tobytes())

    def _rows(self, chunk: int) -> Rows:
        return np.arange(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, len(self.split)))

    def _bytes(self, chunk: int) -> int:
        return min(self.chunk_rows, len(self.split) - chunk * self.chunk_rows) * self.row_bytes

    def _file(self, chunk: int) -> Location:
        return self.folder / f"{chunk:07d}.f16"


def require_room(caches: Sequence[FeatureCache]) -> None:
    """Refuse caches that the workspace cannot hold."""
    if not caches:
        return
    total = sum(len(cache.split) * cache.row_bytes for cache in caches)
    needed, folder = sum(cache.missing_bytes() for cache in caches), caches[0].folder.parent
    limit = local_copy.gigabytes_setting("WSLAB_FEATURE_CACHE_GB", DEFAULT_LIMIT_GB)
    mend = "Set features=live to train with no cache, or lower views="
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

"""Reading a source's images and masks, each of which is a file or a part of an archive."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from data_prep.errors import BadFile
from data_prep.masks import Read
from data_prep.parallel import IO_THREADS, thread_map
from data_prep.sources.sample import Sample
from data_prep.storage import LocalLocation, Location


class File(NamedTuple):
    size: int
    stamp: int
    """Changes when the file does."""
    archive: str | None = None
    """The path of the file that holds this one, at `offset`."""
    offset: int = 0


@dataclass(frozen=True)
class SourceFiles:
    root: Location
    archived: Mapping[str, File] = field(default_factory=dict)

    def read(self, path: str, offset: int = 0) -> bytes:
        try:
            if (file := self.archived.get(path)) and file.archive:
                return (self.root / file.archive).read(file.offset + offset, file.size - offset)
            return (self.root / path).read(offset)
        except OSError as error:
            cause = "missing" if isinstance(error, FileNotFoundError) else f"unreadable ({error.strerror})"
            raise BadFile(f"the file is {cause}") from None

    def read_ahead(self, samples: Sequence[Sample]) -> Iterator[tuple[Sample, Read]]:
        """Each sample, with a function that reads its files. From S3, threads have fetched them already."""
        if isinstance(self.root, LocalLocation):
            return ((sample, self.read) for sample in samples)

        def fetch(sample: Sample) -> tuple[Sample, Read]:
            fetched = {}
            with contextlib.suppress(BadFile):  # Reading it again reports it.
                fetched = {} if sample.fault else {path: self.read(path) for path in sample.files}
            return sample, lambda path: fetched[path] if path in fetched else self.read(path)

        return thread_map(fetch, samples, IO_THREADS)

"""What every kind of storage offers."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from data_prep.errors import Busy, UserError

MARKER = ".wslab"
"""A folder that holds this file is wslab's own output, and is never read as a source."""
MAX_PAUSE_SECONDS = 5


class Entry(NamedTuple):
    """A listed file. `stamp` changes when the file does."""

    path: str
    size: int
    stamp: int


class Location(ABC):
    """A file or folder. It holds no credentials, so it may be pickled and printed."""

    @abstractmethod
    def __truediv__(self, path: str) -> Location: ...

    @property
    @abstractmethod
    def parent(self) -> Location: ...

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def size(self) -> int | None:
        """The file's size, or None where there is no such file."""

    @abstractmethod
    def sizes(self, names: Sequence[str]) -> dict[str, int]:
        """The sizes of those of this folder's files that exist. Names that sort together are found together."""

    @abstractmethod
    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """Read the file or part of it. A missing file raises FileNotFoundError."""

    @abstractmethod
    def writing(self) -> contextlib.AbstractContextManager[BinaryIO]:
        """Open the file for writing. Readers see the old content or the whole of the new."""

    @abstractmethod
    def put(self, finished: Path) -> None:
        """Move a finished local file here, all at once."""

    @abstractmethod
    def scratch(self) -> contextlib.AbstractContextManager[Path]:
        """A temporary file from which `put` into this folder is cheap."""

    @abstractmethod
    def walk(self, skip: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        """List every file below this folder, less the files and folders whose name `skip` picks."""

    @abstractmethod
    def delete(self) -> None:
        """Delete the file, or the folder with its content, if it exists."""

    @abstractmethod
    def free_bytes(self) -> float: ...

    @abstractmethod
    def lock(self, blocking: bool = True) -> contextlib.AbstractContextManager[Callable[[], None]]:
        """Hold this folder against other writers, or raise Busy. Yields a check that raises if the hold was lost.

        Unless `blocking`, it does not wait to see whether the holder is still alive.
        """

    def local_lock(self) -> contextlib.AbstractContextManager[object]:
        """`lock`, where that is cheap and asks nothing of the storage."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def lock_when_free(self) -> Iterator[None]:
        began = time.monotonic()
        with contextlib.ExitStack() as held:
            while True:
                try:
                    held.enter_context(self.lock())
                    break
                except Busy:
                    time.sleep(min(0.1 + (time.monotonic() - began) / 8, MAX_PAUSE_SECONDS))
            yield

    def exists(self) -> bool:
        return self.size() is not None

    def is_link(self) -> bool:
        return False

    def expect_an_answer(self) -> None:  # noqa: B027
        """Another process has reached this storage, so silence from it is an outage to wait out."""

    def require_support(self) -> None:  # noqa: B027
        """Refuse a store that lacks what wslab needs to write in this folder."""

    @abstractmethod
    def require_writable(self) -> None:
        """Refuse a folder that cannot be made or written to. It leaves nothing behind."""

    def move_to(self, target: Location) -> None:
        """Of a file, within one storage."""
        target.write(self.read())
        self.delete()

    def download(self, sink: BinaryIO) -> None:
        sink.write(self.read())

    def write(self, data: bytes) -> None:
        with self.writing() as file:
            file.write(data)

    def text(self) -> str:
        try:
            return self.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UserError(f"{self} is not UTF-8. Save it as UTF-8 (in Excel: CSV UTF-8).") from None

    def busy(self) -> Busy:
        return Busy(f"Another wslab command is writing {self}. Wait for it to end, or use another name.")

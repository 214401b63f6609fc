"""A user's folder that we write results to. Nothing of theirs is overwritten, and a result replaces another whole."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from data_prep.errors import Busy, UserError
from data_prep.parallel import IO_THREADS, thread_map
from data_prep.storage.location import Location

LEDGER = ".wslab-files"
"""Lists the files that we wrote here, with their hashes. `pack` and `label` never take those for photos."""
STAGING = ".wslab-new"
_OWNER = "/owner"


class Ledger(NamedTuple):
    files: dict[str, list[str]]
    """For each path, the hashes of the content that is ours."""
    owner: str | None


def read_ledger(file: Location) -> Ledger:
    try:
        ledger = json.loads(file.read()) if file.exists() else {}
        files = {path: hashes for path, hashes in ledger.items() if path[0] != "/" and ".." not in path.split("/")}
        return Ledger(files, ledger.get(_OWNER))
    except ValueError, AttributeError, IndexError:
        raise UserError(f"{file} is damaged. Delete it with the results beside it, or use another folder.") from None


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def edited(folder: Location, path: str) -> bytes | None:
    """The content of a file that we wrote, if it has changed since."""
    ours = read_ledger(folder / LEDGER).files.get(path)
    return data if ours and (folder / path).exists() and _hash(data := (folder / path).read()) not in ours else None


class OutputFolder:
    """Making one refuses a folder that cannot be used. Files are written within `replacing`.

    `tops` are the names at its top level that this result takes, or None for all. The first is replaced in one step.
    `owner` says what wrote the results, and only the same may replace them. `ledger` keeps that list elsewhere.
    `taken_in` has edited files whose content the caller keeps, so that they may be replaced.
    """

    def __init__(
        self,
        folder: Location,
        tops: Iterable[str] | None,
        owner: str,
        ledger: Location | None = None,
        taken_in: Mapping[str, bytes] | None = None,
    ) -> None:
        self.folder, self.staging, self.owner = folder, folder / f"{STAGING}/files", owner
        self.tops, self._ledger_file = None if tops is None else tuple(tops), ledger or folder / LEDGER
        self._kept: set[str] = set()
        self._taken_in = {path: _hash(data) for path, data in (taken_in or {}).items()}
        if folder.exists():
            raise UserError(f"{folder} is a file. Give a folder.")
        folder.require_writable()
        self._check()

    def _present(self) -> Iterator[str]:
        if self.tops is None:
            yield from (entry.path for entry in self.folder.walk(lambda name: name.startswith(".")))
        for top in self.tops or ():
            yield from [top] if (self.folder / top).exists() else []
            yield from (f"{top}/{entry.path}" for entry in (self.folder / top).walk())

    def _check(self) -> None:
        """Refuse a result that was edited, and a name that is taken. Others' files in our own folders may stay."""
        self._ours, owner = read_ledger(self._ledger_file)
        for path, known in self._taken_in.items():
            self._ours.setdefault(path, []).append(known)
        if owner not in (None, self.owner) and any((self.folder / path).exists() for path in self._ours):
            raise UserError(f"{self.folder} holds the results of {owner}. Give another folder, or delete those.")
        tops = {path.partition("/")[0] for path in self._ours}
        self._require_ours(path for path in self._present() if path in self._ours or path.partition("/")[0] not in tops)

    def _require_ours(self, paths: Iterable[str]) -> None:
        def require(path: str) -> None:
            file = self.folder / path
            if file.exists() and _hash(file.read()) not in self._ours.get(path, ()):
                cause = "was changed after wslab wrote it" if path in self._ours else "was not written by wslab"
                raise UserError(f"{file} {cause}, so it is left alone. Move it, or give another folder.")

        list(thread_map(require, paths, IO_THREADS))

    def keep(self, path: str) -> bool:
        """Keep a file from the last time, if it is still there."""
        if kept := path in self._ours and (self.folder / path).exists():
            self._kept.add(path)
        return kept

    def write(self, path: str, content: bytes | Iterable[str]) -> None:
        with (self.staging / path).writing() as file:
            file.writelines([content] if isinstance(content, bytes) else map(str.encode, content))

    @contextlib.contextmanager
    def replacing(self) -> Iterator[None]:
        """What is written, here or to `staging` by other processes, takes the last result's place at the end."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self.staging.parent.local_lock())
            except Busy:
                raise self.folder.busy() from None
            stack.callback(self.staging.parent.delete)
            self.staging.delete()
            self._check()
            yield
            self._commit()

    def _record(self, files: dict[str, list[str]]) -> None:
        self._ledger_file.write(json.dumps({_OWNER: self.owner} | dict(sorted(files.items()))).encode())

    def _commit(self) -> None:
        """The old files go before any new one comes, and both are ours meanwhile. So a kill leaves no mixture."""
        paths = sorted(entry.path for entry in self.staging.walk(lambda name: name.endswith(".partial")))
        hashes = thread_map(lambda path: [_hash((self.staging / path).read())], paths, IO_THREADS)
        new, first = dict(zip(paths, hashes, strict=True)), self.tops[:1] if self.tops else ()
        self._require_ours(new.keys() | self._ours.keys() - self._kept)
        self._record(self._ours | {path: [*self._ours.get(path, ()), *known] for path, known in new.items()})
        old = self._ours.keys() - self._kept - (new.keys() & first)
        list(thread_map(lambda path: (self.folder / path).delete(), old, IO_THREADS))
        for some in (new.keys() & first, new.keys() - first):
            list(thread_map(lambda path: (self.staging / path).move_to(self.folder / path), some, IO_THREADS))
        self._record({path: self._ours[path] for path in self._kept} | new)

"""The workspace's own SQLite store. It appears whole, is set aside if damaged, and follows a workspace that moves."""

import contextlib
import logging
import sqlite3
import time
from pathlib import Path

from data_prep.storage.partial import unfinished

FILE = "mlflow.db"
_ARTIFACT_COLUMNS = {"experiments": "artifact_location", "runs": "artifact_uri", "logged_models": "artifact_location"}


def is_damage(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _is_sound(file: Path) -> bool:
    """By its length and its first tables. Checking every page would take too long at each command."""
    try:
        with contextlib.closing(sqlite3.connect(file, timeout=60)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            needed = "alembic_version", "experiments"
            return all(name in tables and database.execute(f"SELECT * FROM {name}").fetchall() for name in needed)
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        return False


def _create(file: Path) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with unfinished(file.parent, is_folder=True) as folder:
        SqlAlchemyStore(f"sqlite:///{folder / FILE}", (file.parent / "artifacts").as_uri()).engine.dispose()
        file.with_name(f"{FILE}-journal").unlink(missing_ok=True)
        (folder / FILE).replace(file)


def prepare(file: Path) -> None:
    """The caller holds the store's lock."""
    if file.exists() and not _is_sound(file):
        file.replace(kept := file.with_name(f"damaged-{time.strftime('%Y%m%d-%H%M%S')}.db"))
        logging.getLogger("wslab").warning(
            "%s was damaged, and is now %s. `wslab sync` logs its runs again.", file, kept
        )
    if not file.exists():
        _create(file)


def follow_move(file: Path, old: str, new: str) -> None:
    """MLflow stores the address of each run's artifacts, and has no way to change it."""
    with contextlib.closing(sqlite3.connect(file, timeout=60)) as database, database:
        for table, column in _ARTIFACT_COLUMNS.items():
            change = f"{column} = :new || substr({column}, length(:old) + 1)"
            database.execute(f"UPDATE {table} SET {change} WHERE instr({column}, :old) = 1", {"old": old, "new": new})

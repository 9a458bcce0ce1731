"""Connections to the state folder's SQLite database."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpq_device.records import Selection
from hpq_device.store.migrations import FORMAT, migrate
from hpq_edge.errors import UserError

OLDEST_SQLITE = (3, 31)  # the first with generated columns
BUSY_MILLISECONDS = 10_000
CHECKPOINT_MILLISECONDS = 100  # the daemon's loop waits no longer than this for readers

Connection = sqlite3.Connection
DatabaseError = sqlite3.Error
WRITE_ERRORS = (sqlite3.OperationalError, OSError)  # what a full, read-only or failing disk raises
IN_STREAM = "(:stream IS NULL OR stream = :stream)"  # for use with `parameters_of`


class OldFormatError(Exception):
    """Only the writer can bring the database up to date."""


def connect(path: Path | None, *, write: bool) -> Connection:
    """With no path, an empty database in memory. Only the holder of the state folder's lock may write."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise UserError(f"This Python has SQLite {sqlite3.sqlite_version}; use one with SQLite 3.31 or later.")
    # On a read-only disk SQLite cannot make its side files, and needs none unless a log was left behind.
    frozen = path and not write and not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    address = f"{path.as_uri()}?immutable={1 if frozen else 0}" if path else ":memory:"
    db = sqlite3.connect(address, timeout=BUSY_MILLISECONDS / 1000, check_same_thread=False, uri=True)
    db.row_factory = sqlite3.Row
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise UserError(f"{path} was written by a newer hpq-edge; upgrade hpq-edge to open it.")
    if version < FORMAT and path and not write:
        db.close()
        if version:
            raise OldFormatError
        return connect(None, write=False)
    if write:
        # secure_delete overwrites what is deleted, so no deleted picture lingers in a free page.
        db.executescript("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16000000; PRAGMA secure_delete = ON;")
    if version < FORMAT:
        migrate(db, version)
    if not write:
        db.execute("PRAGMA query_only = ON")
    return db


def is_in_memory(db: Connection) -> bool:
    return not db.execute("PRAGMA database_list").fetchone()["file"]


@contextlib.contextmanager
def snapshot(db: Connection) -> Iterator[Connection]:
    """All that is read inside is of one instant, while the daemon goes on writing."""
    db.execute("BEGIN")
    try:
        yield db
    finally:
        db.rollback()


def empty_log(db: Connection) -> bool:
    """Moves the write-ahead log into the database and cuts it to nothing. False if a reader still needs it."""
    return _checkpoint(db, "TRUNCATE")


def rewind_log(db: Connection) -> bool:
    """Lets the next writes reuse the log's space, which on a full disk is the only room that they have."""
    return _checkpoint(db, "RESTART")


def damage(db: Connection) -> str | None:
    """SQLite's first complaint about the database, if it has any."""
    verdict = db.execute("PRAGMA quick_check(1)").fetchone()[0]
    return None if verdict == "ok" else verdict


def parameters_of(selection: Selection) -> dict[str, Any]:
    """The named parameters :stream, :since and :end."""
    return {"stream": selection.stream, "since": selection.since, "end": selection.end}


def _checkpoint(db: Connection, mode: str) -> bool:
    db.execute(f"PRAGMA busy_timeout = {CHECKPOINT_MILLISECONDS}")
    try:
        was_busy = db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()[0]
    finally:
        db.execute(f"PRAGMA busy_timeout = {BUSY_MILLISECONDS}")
    return not was_busy

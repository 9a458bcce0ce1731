"""SQLite connections, and the small table of named facts."""

import contextlib
import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from hpq_edge.errors import UserError

FORMAT = 2  # formats/N.sql makes format N of the one before
Connection = sqlite3.Connection


class OldFormatError(Exception):
    """Only the writer can bring the database up to date."""


def connect(path: Path | None, *, write: bool) -> Connection:
    """With no path, an empty database in memory. Only the holder of the state folder's lock may write."""
    # On a read-only disk SQLite cannot make its side files, and needs none unless a log was left behind.
    frozen = path and not write and not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    address = f"{path.as_uri()}?immutable={int(bool(frozen))}" if path else ":memory:"
    db = sqlite3.connect(address, timeout=10, check_same_thread=False, uri=True)
    db.row_factory = sqlite3.Row
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise UserError(f"{path} was written by a newer hpq-edge; upgrade hpq-edge to open it.")
    if version < FORMAT and path and not write:
        db.close()
        if version:
            raise OldFormatError
        return connect(None, write=False)
    if version < FORMAT:
        db.create_function("frame_in", 2, _frame_in)
        steps = "".join((Path(__file__).parent / f"formats/{n + 1}.sql").read_text() for n in range(version, FORMAT))
        db.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {steps} PRAGMA user_version = {FORMAT}; COMMIT;")
    # secure_delete overwrites what is deleted, so no deleted picture lingers in a free page.
    writer = "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16000000; PRAGMA secure_delete = ON;"
    db.executescript(writer if write else "PRAGMA query_only = ON;")
    return db


def _frame_in(details: bytes, last: bool) -> int:
    """For formats/2.sql: a block's first or last frame."""
    first, _, lengths, *_ = msgspec.msgpack.decode(zlib.decompress(details))
    return first + sum(lengths) - 1 if last else first


@contextlib.contextmanager
def snapshot(db: Connection) -> Iterator[Connection]:
    """All that is read inside is of one instant, while the daemon goes on writing."""
    db.execute("BEGIN")
    try:
        yield db
    finally:
        db.rollback()


def fact(db: Connection, name: str, default: Any = None) -> Any:
    row = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return default if row is None or row[0] is None else row[0]


def set_fact(db: Connection, name: str, value: Any) -> None:
    db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))


def add_to_fact(db: Connection, name: str, amount: int) -> None:
    set_fact(db, name, fact(db, name, 0) + amount)

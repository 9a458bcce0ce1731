"""SQLite connections, and the small table of named facts."""

import sqlite3
from pathlib import Path
from typing import Any

from hpq_edge.errors import UserError

FORMAT = 1
Connection = sqlite3.Connection


def connect(path: Path | None, *, write: bool) -> Connection:
    """With no path, an empty database in memory. Only the holder of the state folder's lock may write."""
    db = sqlite3.connect(path or ":memory:", timeout=10, check_same_thread=False)
    db.row_factory = sqlite3.Row
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise UserError(f"{path} was written by a newer hpq-edge; upgrade hpq-edge to open it.")
    if version == 0 and path and not write:
        db.close()
        return connect(None, write=False)
    if version == 0:
        schema = Path(__file__).with_name("schema.sql").read_text()
        db.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {schema} PRAGMA user_version = {FORMAT}; COMMIT;")
    db.executescript(
        "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16000000;" if write else "PRAGMA query_only = ON;"
    )
    return db


def fact(db: Connection, name: str, default: Any = None) -> Any:
    row = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return default if row is None or row[0] is None else row[0]


def set_fact(db: Connection, name: str, value: Any) -> None:
    db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))


def add_to_fact(db: Connection, name: str, amount: int) -> None:
    set_fact(db, name, fact(db, name, 0) + amount)

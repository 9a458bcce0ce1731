"""The files that each stream has read, so that none is stored twice and no deleted one comes back."""

import json
import os
import sqlite3
from collections.abc import Callable, Container, Iterable, Iterator

from hpq_device.records import FileProgress, FileVersion, KnownFile
from hpq_device.store.database import Connection

ROW_BYTES = 300  # with its indexes
DEPARTED_SHARE = 0.01  # of the archive's budget, for each folder's files that are no longer in it
MIN_DEPARTED = 100
MOST_EQUAL_FILES = 32  # of those with one content, only the newest are compared


def put(db: Connection, files: Iterable[KnownFile]) -> None:
    rows = [
        (
            *(file.stream, os.fsencode(file.path), file.content, file.middle, *file.version),
            *(file.progress.frames, file.progress.finished, file.progress.start, json.dumps(file.progress.newest)),
        )
        for file in files
    ]
    db.executemany(f"INSERT OR REPLACE INTO files VALUES (NULL{', ?' * 11})", rows)


def last_at(db: Connection, stream: str, path: str) -> KnownFile | None:
    query = "SELECT * FROM files WHERE stream = ? AND path = ? ORDER BY id DESC LIMIT 1"
    row = db.execute(query, (stream, os.fsencode(path))).fetchone()
    return _known_file(row) if row else None


def with_content(db: Connection, content: bytes, likely_start: Callable[[], float | None]) -> Iterator[KnownFile]:
    """Any stream's files with that content. Of a great many, the newest and those with the likely start."""
    query = "SELECT * FROM files WHERE content = ? ORDER BY start DESC, id DESC LIMIT ?"
    rows = db.execute(query, (content, MOST_EQUAL_FILES)).fetchall()
    if len(rows) == MOST_EQUAL_FILES:
        rows += db.execute("SELECT * FROM files WHERE content = ? AND start = ?", (content, likely_start())).fetchall()
    return map(_known_file, sorted(rows, key=lambda row: -row["frames"]))


def videos_with_inode(db: Connection, stream: str, inode: int) -> list[KnownFile]:
    query = """SELECT * FROM files INDEXED BY videos_by_inode WHERE inode = ? AND middle NOTNULL AND stream = ?
        ORDER BY id DESC LIMIT 1"""
    return list(map(_known_file, db.execute(query, (inode, stream))))


def oldest_departed(db: Connection, stream: str, present: Container[str], budget: float) -> list[int]:
    """The rows to forget: of files that have left the folder or were replaced, the oldest that have no room."""
    seen, departed = set(), []
    for row_id, stored in db.execute(
        "SELECT id, path FROM files WHERE stream = ? ORDER BY id DESC", (stream,)
    ).fetchall():
        if stored in seen or os.fsdecode(stored) not in present:
            departed.append(row_id)
        seen.add(stored)
    return departed[max(MIN_DEPARTED, int(DEPARTED_SHARE * budget / ROW_BYTES)) :]


def forget(db: Connection, row_ids: Iterable[int]) -> None:
    db.executemany("DELETE FROM files WHERE id = ?", [(row_id,) for row_id in row_ids])


def forget_file(db: Connection, path: str, content: bytes | None, marks: Iterable[bytes]) -> None:
    """So that it is read again, whatever names it had."""
    at_path = "SELECT content FROM files WHERE stream IN (SELECT name FROM streams) AND path = ?"
    db.execute(f"DELETE FROM files WHERE content = ? OR content IN ({at_path})", (content, os.fsencode(path)))
    by_mark = "DELETE FROM file_marks WHERE stream IN (SELECT name FROM streams) AND fingerprint = ?"
    db.executemany(by_mark, [(mark,) for mark in marks])


def has_marks(db: Connection, stream: str) -> bool:
    """Whether the stream has files that are known only as formats 1 and 2 knew them."""
    return bool(db.execute("SELECT 1 FROM file_marks WHERE stream = ?", (stream,)).fetchone())


def marked_progress(db: Connection, stream: str, mark: bytes) -> FileProgress:
    query = "SELECT frames, finished FROM file_marks WHERE stream = ? AND fingerprint = ?"
    row = db.execute(query, (stream, mark)).fetchone()
    return FileProgress(row["frames"], bool(row["finished"])) if row else FileProgress()


def _known_file(row: sqlite3.Row) -> KnownFile:
    version = FileVersion(row["inode"], row["size"], row["modified"])
    progress = FileProgress(row["frames"], bool(row["finished"]), row["start"], tuple(json.loads(row["newest"])))
    return KnownFile(row["stream"], os.fsdecode(row["path"]), version, row["content"], row["middle"], progress)

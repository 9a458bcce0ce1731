"""The streams that a state folder knows, and how far each has been read."""

import itertools

from hpq_device.capture.frame import Frame
from hpq_device.capture.sources import Source
from hpq_device.store.database import Connection, add_to_fact
from hpq_device.store.folder import State
from hpq_edge.errors import NotFoundError


def register(db: Connection, source: Source) -> str:
    """The stream's name. A source keeps the one that it had, and another source does not take it by accident."""
    known = {row["name"]: row["source"] for row in db.execute("SELECT name, source FROM streams")}
    names = itertools.chain([source.name], (f"{source.name}-{number}" for number in itertools.count(2)))
    name = next(name for name in names if source.named or known.get(name, source.shown) == source.shown)
    db.execute(
        "INSERT INTO streams (name, source) VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET source = ?2",
        (name, source.shown),
    )
    return name


def was_read(db: Connection, source: Source) -> bool:
    return bool(db.execute("SELECT 1 FROM streams WHERE source = ? AND frames", (source.shown,)).fetchone())


def require(db: Connection, stream: str | None) -> None:
    names = [row[0] for row in db.execute("SELECT name FROM streams WHERE frames")]
    if stream is not None and stream not in names:
        raise NotFoundError(f"No stream is called {stream!r}; this state has {', '.join(names) or 'none'}.")


def frames_of(db: Connection, stream: str) -> int:
    return db.execute("SELECT frames FROM streams WHERE name = ?", (stream,)).fetchone()[0]


def stored_of_file(state: State, stream: str, mark: bytes) -> tuple[int, bool]:
    """How many of its frames are stored, and whether that is all."""
    query = "SELECT frames, finished FROM files WHERE stream = ? AND fingerprint = ?"
    frames, finished = state.db.execute(query, (stream, mark)).fetchone() or (0, False)
    return frames, bool(finished)


def count_stored(db: Connection, stream: str, frames: list[Frame]) -> None:
    db.execute("UPDATE streams SET frames = frames + ? WHERE name = ?", (len(frames), stream))
    add_to_fact(db, "frames", len(frames))
    reached = {frame.marks: frame for frame in frames}.values()
    rows = [(stream, mark, frame.position + 1, frame.last) for frame in reached for mark in frame.marks]
    db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)", rows)

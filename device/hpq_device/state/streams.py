"""The streams that a state folder knows, and how far each has been read."""

import itertools

from hpq_device.state.database import Connection, add_to_fact
from hpq_device.streams.frame import Frame
from hpq_device.streams.sources import Source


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


def frames_of(db: Connection, stream: str) -> int:
    return db.execute("SELECT frames FROM streams WHERE name = ?", (stream,)).fetchone()[0]


def frames_of_file(db: Connection, stream: str, fingerprint: bytes) -> int:
    row = db.execute("SELECT frames FROM files WHERE stream = ? AND fingerprint = ?", (stream, fingerprint)).fetchone()
    return row[0] if row else 0


def count_stored(db: Connection, stream: str, frames: list[Frame]) -> None:
    db.execute("UPDATE streams SET frames = frames + ? WHERE name = ?", (len(frames), stream))
    add_to_fact(db, "frames", len(frames))
    reached = {frame.fingerprint: frame.position + 1 for frame in frames if frame.fingerprint}
    db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", [(stream, *item) for item in reached.items()])

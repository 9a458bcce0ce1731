"""The streams that a state folder knows."""

from typing import NamedTuple

from hpq_device.records import Frame, Selection
from hpq_device.store import facts
from hpq_device.store.database import Connection
from hpq_device.store.facts import Fact
from hpq_edge.errors import NotFoundError


class StoredStream(NamedTuple):
    """A stream's row."""

    name: str
    source: str
    frames: int  # ever stored
    region: str | None
    frame_size: tuple[int, int] | None  # of its newest frame, whole


def register(db: Connection, name: str, source: str, region: str | None) -> None:
    query = """INSERT INTO streams (name, source, region) VALUES (?1, ?2, ?3)
        ON CONFLICT (name) DO UPDATE SET source = ?2, region = ?3"""
    db.execute(query, (name, source, region))


def listing(db: Connection) -> list[StoredStream]:
    rows = db.execute("SELECT name, source, frames, region, width, height FROM streams")
    return [
        StoredStream(name, source, frames, region, (width, height) if width else None)
        for name, source, frames, region, width, height in rows
    ]


def sources(db: Connection) -> dict[str, str]:
    return {stream.name: stream.source for stream in listing(db)}


def check(db: Connection, selection: Selection) -> Selection:
    """Refuses a selection of a stream that is unknown. Every interface passes its selections through here."""
    if selection.stream is not None and selection.stream not in (names := sources(db)):
        raise NotFoundError(f"No stream is called {selection.stream!r}; this state has {', '.join(names) or 'none'}.")
    return selection


def frames_of(db: Connection, stream: str) -> int:
    return db.execute("SELECT coalesce(max(frames), 0) FROM streams WHERE name = ?", (stream,)).fetchone()[0]


def last_time_of(db: Connection, stream: str) -> float:
    """Of the last frame that was stored, even if it has been deleted since; 0 if there is none."""
    return db.execute("SELECT coalesce(max(last_time), 0) FROM streams WHERE name = ?", (stream,)).fetchone()[0]


def mount_of(db: Connection, stream: str) -> str | None:
    return db.execute("SELECT max(mount) FROM streams WHERE name = ?", (stream,)).fetchone()[0]


def set_mount(db: Connection, stream: str, mount: str) -> None:
    db.execute("UPDATE streams SET mount = ?1 WHERE name = ?2 AND mount IS NOT ?1", (mount, stream))


def count_stored(db: Connection, stream: str, frames: list[Frame]) -> None:
    query = "UPDATE streams SET frames = frames + ?, last_time = ?, width = ?, height = ? WHERE name = ?"
    db.execute(query, (len(frames), frames[-1].time, *frames[-1].whole_size, stream))
    facts.add(db, Fact.FRAMES, len(frames))

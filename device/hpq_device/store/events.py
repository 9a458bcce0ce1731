"""The event log: what streams showed, how rounds ended, and which generation went live."""

import time
from collections.abc import Collection

from hpq_device.records import Event, Selection
from hpq_device.store.database import IN_STREAM, Connection, parameters_of

MAX_EVENTS = 200_000
WATCH_STARTED, WATCH_STOPPED = "watch_started", "watch_stopped"
SENTENCES = {
    "shift": "{stream} shifted to the new scene {scene} at frame {frame}.",
    "return": "{stream} returned to scene {scene} at frame {frame}.",
    "round_accepted": "A round made generation {generation}: {reason}.",
    "round_rejected": "The gate refused a round: {reason}.",
    "round_failed": "A round failed. {reason}",
    "round_delayed": "A round has to wait. {reason}",
    "novel": "{stream} showed something new to scene {scene} at frame {frame}.",
    WATCH_STARTED: "{stream} started to look like {watch!r}.",
    WATCH_STOPPED: "{stream} stopped looking like {watch!r}.",
    "generation_live": "Generation {generation} is live.",
    "archive_refreshed": "Every moment that has a picture is now searched as generation {generation} sees it.",
    "generation_damaged": "Generation {generation} is damaged, and was set aside. {reason}",
}


def record(
    db: Connection,
    kind: str,
    *,
    at: float | None = None,
    stream: str | None = None,
    frame: int | None = None,
    scene: int | None = None,
    generation: int | None = None,
    reason: str | None = None,
    watch: str | None = None,
) -> None:
    """Appends an event, which happened `at` that time or now."""
    query = """INSERT INTO events (type, time, stream, frame, scene, generation, reason, watch)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
    new = db.execute(query, (kind, time.time() if at is None else at, stream, frame, scene, generation, reason, watch))
    db.execute("DELETE FROM events WHERE id <= ?", ((new.lastrowid or 0) - MAX_EVENTS,))


def after(db: Connection, event_id: int = 0, limit: int = MAX_EVENTS) -> list[Event]:
    rows = db.execute("SELECT * FROM events WHERE id > ? ORDER BY id LIMIT ?", (event_id, limit))
    return [Event(**row, text=SENTENCES[row["type"]].format_map(row)) for row in rows]


def last_id(db: Connection) -> int:
    return db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0]


def id_before_last(db: Connection, count: int) -> int:
    """The id after which the newest `count` events come. Deletions leave gaps, so it is no subtraction."""
    row = db.execute("SELECT id FROM events ORDER BY id DESC LIMIT 1 OFFSET ?", (count,)).fetchone()
    return row["id"] if row else 0


def matching_watches(db: Connection) -> set[tuple[str, str]]:
    """The pairs of a watch and a stream whose last event is a start."""
    query = "SELECT watch, stream, type, max(id) FROM events WHERE watch NOTNULL GROUP BY watch, stream"
    return {(watch, stream) for watch, stream, kind, _ in db.execute(query) if kind == WATCH_STARTED}


def delete(db: Connection, selection: Selection, cut_streams: Collection[str]) -> None:
    """Deletes the streams' events. A watch whose state rested on one is said to stop, for listeners that keep it."""
    matching = matching_watches(db)
    query = f"DELETE FROM events WHERE stream NOTNULL AND {IN_STREAM} AND round(time, 3) BETWEEN :since AND :end"
    db.execute(query, parameters_of(selection))
    for watch, stream in sorted(matching ^ matching_watches(db)):
        record(db, WATCH_STOPPED, watch=watch, stream=stream, reason="its frames were deleted")

"""The log of shifts, rounds and changes of generation."""

import time
from typing import Any

from hpq_device.store.database import Connection

MAX_EVENTS = 200_000
SENTENCES = {
    "shift": "{stream} shifted to the new scene {scene} at frame {frame}.",
    "return": "{stream} returned to scene {scene} at frame {frame}.",
    "round_accepted": "A round made generation {generation}: {reason}.",
    "round_rejected": "The gate refused a round: {reason}.",
    "round_failed": "A round failed. {reason}",
    "round_delayed": "A round has to wait. {reason}",
    "novel": "{stream} showed something new to scene {scene} at frame {frame}.",
    "watch_started": "{stream} started to look like {watch!r}.",
    "watch_stopped": "{stream} stopped looking like {watch!r}.",
    "generation_live": "Generation {generation} is live.",
    "generation_damaged": "Generation {generation} is damaged, and was set aside. {reason}",
}


def record(db: Connection, kind: str, **details: Any) -> None:
    """`details` are columns of the events table."""
    row = {"type": kind, "time": time.time(), **details}
    new = db.execute(f"INSERT INTO events ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()])
    db.execute("DELETE FROM events WHERE id <= ?", ((new.lastrowid or 0) - MAX_EVENTS,))


def events_after(db: Connection, after: int = 0, limit: int = MAX_EVENTS) -> list[dict[str, Any]]:
    rows = db.execute("SELECT * FROM events WHERE id > ? ORDER BY id LIMIT ?", (after, limit))
    return [{**row, "text": SENTENCES[row["type"]].format_map(row)} for row in rows]


def last_event_id(db: Connection) -> int:
    return db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0]

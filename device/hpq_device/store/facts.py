"""The database's totals and pointers, each one value under a name."""

from enum import Enum
from typing import Any

from hpq_device.store.database import Connection


class Fact(Enum):
    """The names under which facts are stored."""

    FRAMES = "frames"  # ever stored
    DROPPED = "dropped"
    DELETED_FRAMES = "deleted"
    ROUNDS = "rounds"  # that reached the gate
    TRIAL_WRITES = "recoveries"  # never read; raising it shows whether a disk takes writes again
    LAST_ID = "last_id"  # of a run
    CODE_BYTES = "code_bytes"
    PICTURE_BYTES = "picture_bytes"
    BUDGET_BYTES = "budget_bytes"
    REFRESHED_DOWN_TO = "refreshed_down_to"  # older moments wait for the refresh; with none, all do
    LIVE = "live"
    PINNED = "pinned"
    IN_USE = "in_use"  # as JSON, the generations that clients last asked for by number
    TRIED_THROUGH = "tried_through"  # the newest sample that a round has seen
    BACKBONE_THROUGH = "backbone_through"  # likewise, a round that trained the backbone
    PUBLISHED_THROUGH = "published_through"  # the newest event that the MQTT broker has taken
    BROKER = "broker"  # the host and port of that one
    PROVIDER = "provider"
    ACTIVITY = "daemon"  # as JSON


def get(db: Connection, fact: Fact) -> Any:
    """Its value, or None."""
    row = db.execute("SELECT value FROM facts WHERE name = ?", (fact.value,)).fetchone()
    return row[0] if row else None


def count(db: Connection, fact: Fact) -> int:
    return get(db, fact) or 0


def put(db: Connection, fact: Fact, value: int | str | None) -> None:
    db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (fact.value, value))


def update(db: Connection, fact: Fact, value: int | str | None) -> None:
    """Writes only a value that has changed, so that an idle daemon wears no card."""
    if get(db, fact) != value:
        put(db, fact, value)


def add(db: Connection, fact: Fact, amount: int) -> None:
    if amount:
        put(db, fact, count(db, fact) + amount)

"""How far the refresh has come. `status` asks, so this imports nothing heavy."""

from hpq_device.store import facts, generations, thumbnails
from hpq_device.store.database import Connection
from hpq_device.store.facts import Fact


def is_owed(db: Connection) -> bool:
    """Whether some picture may not have been looked at by the live generation."""
    live = generations.live(db)
    has_other_entries = any(generation != live for generation in generations.with_entries(db))
    return has_other_entries and bool(thumbnails.ids_below(db, reached(db), 1))


def reached(db: Connection) -> int:
    """The id below which moments still wait."""
    lowest = facts.get(db, Fact.REFRESHED_DOWN_TO)
    return facts.count(db, Fact.LAST_ID) + 1 if lowest is None else lowest


def share_done(db: Connection, moment: int) -> float:
    """Of the whole refresh, once it has come down to that moment."""
    newest = facts.count(db, Fact.LAST_ID)
    return min(1, (newest - moment) / max(1, newest - thumbnails.oldest_id(db)))

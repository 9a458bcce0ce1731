"""Which pictures the refresh takes next, and the storing of the entries that it derives."""

from msgspec import Struct

from hpq_device.records import Item
from hpq_device.store import archive, entries, events, facts, generations, refresh_progress, thumbnails
from hpq_device.store.database import Connection, snapshot
from hpq_device.store.entries import Entry
from hpq_device.store.facts import Fact

# A step's bounds, which keep its one transaction short.
STEP_PICTURES = 4096
STEP_IDS = 65_536


class Step(Struct):
    """A range of moments, newest first. Storing it moves the refresh on, in the same transaction."""

    generation: int
    lowest: int  # the range's first id
    moments: list[int]  # those in the range that have a picture, and an entry of another generation
    photos: set[int]  # the moments that have just one frame


def next_step(db: Connection) -> Step:
    with snapshot(db):
        live = generations.live(db)
        assert live is not None
        newest = thumbnails.ids_below(db, refresh_progress.reached(db), STEP_PICTURES)
        pictured = [moment for moment in newest if moment > newest[0] - STEP_IDS]
        if not pictured:
            return Step(live, 0, [], set())
        stale: dict[int, Item] = {}
        for block in archive.overlapping(db, pictured[-1] - 1, pictured[0]):
            its_entries = entries.of_block(db, block.first_id)
            places = [place for place, entry in enumerate(its_entries) if entry.generation != live]
            stale |= {moment.id: moment for moment in block.moments(places)} if places else {}
    photos = {moment.id for moment in stale.values() if moment.frame == moment.last_frame}
    return Step(live, pictured[-1], [moment for moment in pictured if moment in stale], photos)


def store(db: Connection, step: Step, derived: dict[int, Entry]) -> None:
    """Takes the new entries by their moments' ids. What was deleted since the step began stays deleted."""
    if step.generation != generations.live(db):
        return
    if derived:
        for block in archive.overlapping(db, min(derived) - 1, max(derived)):
            present = entries.of_block(db, block.first_id)
            entries.put(db, block.first_id, list(map(derived.get, block.moment_ids, present)))
    facts.put(db, Fact.REFRESHED_DOWN_TO, step.lowest)
    if not refresh_progress.is_owed(db):
        events.record(db, "archive_refreshed", generation=step.generation)

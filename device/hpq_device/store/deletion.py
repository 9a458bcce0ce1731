"""Deletes all that a selection left behind, in short steps, so that the daemon goes on storing between them."""

import time
from collections.abc import Callable, Collection, Iterator

from msgspec import Struct

from hpq_device.records import Deleted, Selection
from hpq_device.store import cutting, events, facts, samples, scenes
from hpq_device.store.blocks import Block
from hpq_device.store.database import IN_STREAM, Connection, parameters_of
from hpq_device.store.facts import Fact

STEP_SECONDS = 0.25
BLOCKS_A_COMMIT = 16  # with their thumbnails; one transaction for all would need as much disk again

# The modules that delete from their own tables once the blocks are cut. Scenes are last, since others refer to them.
DELETERS: tuple[Callable[[Connection, Selection, Collection[str]], None], ...] = (
    samples.delete,
    events.delete,
    scenes.delete,
)


class DeletionProgress(Struct, frozen=True):
    """How far a deletion has come."""

    deleted: Deleted = Deleted()
    streams: frozenset[str] = frozenset()  # those that have lost frames
    last_block: int = 0
    done: float = 0  # the share; 1 once it is finished


def preview(db: Connection, selection: Selection) -> tuple[Deleted, set[str]]:
    """What would go, and from which streams."""
    frames, streams = 0, set()
    for block in _blocks_after(db, selection, 0):
        if count := cutting.frames_in(block, selection):
            frames += count
            streams.add(block.stream)
    return Deleted(frames, samples.count_images(db, selection, streams)), streams


def step(db: Connection, selection: Selection, progress: DeletionProgress) -> DeletionProgress:
    """Deletes for about `STEP_SECONDS`, and commits. Read files stay known, so that none comes back."""
    deadline = time.monotonic() + STEP_SECONDS
    frames, streams = progress.deleted.frames, set(progress.streams)
    for count, block in enumerate(_blocks_after(db, selection, progress.last_block), 1):
        if gone := cutting.cut(db, block, selection):
            facts.add(db, Fact.DELETED_FRAMES, gone)
            frames += gone
            streams.add(block.stream)
        if count % BLOCKS_A_COMMIT == 0:
            db.commit()
            if time.monotonic() > deadline:
                done = block.first_id / (facts.count(db, Fact.LAST_ID) + 1)
                return DeletionProgress(Deleted(frames), frozenset(streams), block.first_id, done)
    images = samples.count_images(db, selection, streams)
    for delete in DELETERS:
        delete(db, selection, streams)
    db.commit()
    return DeletionProgress(Deleted(frames, images), frozenset(streams), done=1)


def _blocks_after(db: Connection, selection: Selection, first_id: int) -> Iterator[Block]:
    """The blocks that overlap the selection. Each is read when its turn comes, since the table changes meanwhile."""
    query = f"""SELECT * FROM blocks WHERE first_id > :after AND {IN_STREAM} AND latest >= :since AND earliest <= :end
        ORDER BY first_id LIMIT 1"""
    while row := db.execute(query, {**parameters_of(selection), "after": first_id}).fetchone():
        first_id = row["first_id"]
        yield Block(row)

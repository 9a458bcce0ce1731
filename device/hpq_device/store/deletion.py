"""Deletes what a stream or a range of time left behind: codes, thumbnails, training images, landmarks and events."""

import math
import sqlite3
from collections.abc import Callable

import numpy as np
from msgspec import Struct

from hpq_device.store import blocks, events, watches
from hpq_device.store.budget import remove_thumbnail
from hpq_device.store.database import Connection, add_to_fact
from hpq_edge.bundle import Manifest

BLOCKS_AT_ONCE = 16  # with their thumbnails; one transaction for all would need as much disk again


class Selection(Struct, frozen=True):
    stream: str | None = None
    since: float | None = None
    until: float | None = None


def delete(db: Connection, chosen: Selection, manifest_of: Callable[[int], Manifest]) -> dict[str, int]:
    """Commits, and returns how many frames and training images went. The record of which files were read stays."""
    since, until = (
        (-math.inf if chosen.since is None else chosen.since),
        (math.inf if chosen.until is None else chosen.until),
    )
    values = {"stream": chosen.stream, "since": since, "until": until}
    in_stream, frames = "(:stream IS NULL OR stream = :stream)", 0
    query = f"SELECT first_id FROM blocks WHERE {in_stream} AND latest >= :since AND earliest <= :until"
    for count, (first_id,) in enumerate(db.execute(query, values).fetchall(), 1):
        row = db.execute("SELECT * FROM blocks WHERE first_id = ?", (first_id,)).fetchone()
        frames += _cut_out(db, row, since, until, manifest_of)
        if count % BLOCKS_AT_ONCE == 0:
            add_to_fact(db, "deletions", 1)
            db.commit()
    add_to_fact(db, "deletions", 1)
    # A picture whose time is unknown may be from the range, so it goes too.
    pictures = f"scene IN (SELECT id FROM scenes WHERE {in_stream}) AND coalesce(time BETWEEN :since AND :until, 1)"
    images = db.execute(f"SELECT count(image) FROM samples WHERE {pictures}", values).fetchone()[0]
    for table in ("samples", "landmarks"):
        db.execute(f"DELETE FROM {table} WHERE {pictures}", values)
    matching = watches.matching(db)
    db.execute(f"DELETE FROM events WHERE stream NOTNULL AND {in_stream} AND time BETWEEN :since AND :until", values)
    for watch, stream in sorted(matching ^ watches.matching(db)):  # or a listener would keep a state that is gone
        events.record(db, watches.STOPPED, watch=watch, stream=stream, reason="its frames were deleted")
    add_to_fact(db, "deleted", frames)
    if chosen.since is None and chosen.until is None:
        for table in ("scenes", "stretches"):
            db.execute(f"DELETE FROM {table} WHERE {in_stream}", values)
    db.commit()
    return {"frames": frames, "images": images}


def _cut_out(
    db: Connection, row: sqlite3.Row, since: float, until: float, manifest_of: Callable[[int], Manifest]
) -> int:
    details, starts = blocks.details_of(row["details"]), blocks.starts_of(row).astype(int)
    times = details.milliseconds / 1000
    gone = (times >= since) & (times <= until)
    # The rest of a moment follows a run that goes, since it has no thumbnail or signature of its own.
    before = gone.cumsum() - gone
    gone = gone.cumsum() > np.repeat(before[starts], np.diff(starts, append=len(gone)))
    for moment in details.ids[starts[gone[starts]]].tolist():
        remove_thumbnail(db, moment)
    blocks.remove(db, row["first_id"])
    for first, end in np.flatnonzero(np.diff(gone, prepend=True, append=True)).reshape(-1, 2).tolist():
        manifest = manifest_of(row["generation"])
        blocks.Block.part_of(row, manifest, first, end).save(db, manifest.codewords)
    return int(np.diff(details.frames)[gone].sum())

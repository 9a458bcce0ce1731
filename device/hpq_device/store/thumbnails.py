"""Each moment's picture, and the thinning of old ones.

Each has a level from 0 to 3, and each level is a quarter as common as the one below it and stays four times as long.
So the recent past has every picture, and the older past one in 4, 16 and then 64.
"""

from collections.abc import Iterable

from hpq_device.store import facts
from hpq_device.store.database import Connection
from hpq_device.store.facts import Fact

LEVELS, THINNING = 4, 4  # formats/3.sql gives out the levels
# Of all the pictures of a full archive, the share that are in the recent past.
UNTHINNED_SHARE = 1 / (1 + (LEVELS - 1) * (1 - 1 / THINNING))


def add(db: Connection, images: dict[int, bytes]) -> None:
    db.executemany("INSERT INTO thumbnails (id, image) VALUES (?, ?)", images.items())
    facts.add(db, Fact.PICTURE_BYTES, sum(map(len, images.values())))


def get(db: Connection, moment: int) -> bytes | None:
    row = db.execute("SELECT image FROM thumbnails WHERE id = ?", (moment,)).fetchone()
    return row["image"] if row else None


def remove(db: Connection, moments: Iterable[int]) -> None:
    freed = 0
    for moment in moments:
        if row := db.execute("SELECT length(image) FROM thumbnails WHERE id = ?", (moment,)).fetchone():
            db.execute("DELETE FROM thumbnails WHERE id = ?", (moment,))
            freed += row[0]
    facts.add(db, Fact.PICTURE_BYTES, -freed)


def thin(db: Connection) -> bool:
    """Removes the picture that is the oldest for its level. False if there is none."""
    newest = facts.count(db, Fact.LAST_ID)
    ages = {}
    for level in range(LEVELS):
        oldest = db.execute("SELECT min(id) FROM thumbnails WHERE level = ?", (level,)).fetchone()[0]
        if oldest is not None:
            ages[oldest] = (newest - oldest) / THINNING**level
    if ages:
        remove(db, [max(ages, key=ages.__getitem__)])
    return bool(ages)


def spread(db: Connection, through: int, count: int) -> list[bytes]:
    """Up to that many, spread evenly over the ids up to `through`."""
    first = oldest_id(db)
    starts = [first + (through - first) * step // count for step in range(count)] if through > first else []
    query = "SELECT id, image FROM thumbnails WHERE id >= ? ORDER BY id LIMIT 1"
    return list({row["id"]: row["image"] for start in starts for row in db.execute(query, (start,))}.values())


def recent_mean_bytes(db: Connection) -> float:
    query = "SELECT avg(size) FROM (SELECT length(image) AS size FROM thumbnails ORDER BY id DESC LIMIT 32)"
    return db.execute(query).fetchone()[0] or 0


def ids_below(db: Connection, moment: int, limit: int) -> list[int]:
    """The newest moments before that one which have a picture, the newest first."""
    return [
        row[0] for row in db.execute("SELECT id FROM thumbnails WHERE id < ? ORDER BY id DESC LIMIT ?", (moment, limit))
    ]


def all_ids(db: Connection) -> list[int]:
    return [row[0] for row in db.execute("SELECT id FROM thumbnails INDEXED BY thumbnails_by_level")]


def oldest_id(db: Connection) -> int:
    return db.execute("SELECT coalesce(min(id), 0) FROM thumbnails").fetchone()[0]

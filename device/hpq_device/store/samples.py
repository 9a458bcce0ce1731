"""The stored images that rounds train on: the pool and the replay buffer."""

import time
from collections.abc import Iterable, Iterator

from hpq_device.store.database import Connection
from hpq_edge.job import STRATA, Kept, Sample

MAX_SEEN = 50_000
_IN_REPLAY = f"role IN {STRATA}"


def counts(db: Connection) -> dict[str, int]:
    found = dict(db.execute(f"SELECT role, count(*) FROM samples WHERE role = 'pool' OR {_IN_REPLAY} GROUP BY role"))
    return {role: found.get(role, 0) for role in ("pool", *STRATA)}


def waiting_after(db: Connection, sample: int) -> int:
    return db.execute("SELECT count(*) FROM samples WHERE role = 'pool' AND id > ?", (sample,)).fetchone()[0]


def most_waiting_in_unlearned_scene(db: Connection, after: int) -> int:
    query = """SELECT coalesce(max(waiting), 0) FROM (
        SELECT scene, count(*) AS waiting FROM samples WHERE role = 'pool' AND id > ? GROUP BY scene
    ) AS pools WHERE NOT EXISTS (SELECT 1 FROM samples WHERE scene = pools.scene AND role != 'pool')"""
    return db.execute(query, (after,)).fetchone()[0]


def read(db: Connection, *, pool: bool) -> Iterator[Sample]:
    """The replay buffer, with or without the pool."""
    for row in db.execute(f"SELECT * FROM samples WHERE {_IN_REPLAY} OR (? AND role = 'pool')", (pool,)):
        replay = row["role"] != "pool"
        yield Sample(image=row["image"], scene=row["scene"], replay=replay, video_time=row["video_time"], id=row["id"])


def add_to_pool(db: Connection, scene: int, taken: float, still: bool, sketch: bytes, image: bytes) -> None:
    row = (scene, taken, None if still else taken, sketch, image)
    db.execute("INSERT INTO samples (scene, role, time, video_time, sketch, image) VALUES (?, 'pool', ?, ?, ?, ?)", row)


def discard(db: Connection, sample: int) -> None:
    db.execute("DELETE FROM samples WHERE id = ?", (sample,))


def keep_after_round(db: Connection, samples: Iterable[Sample], kept: list[Kept]) -> None:
    """Of an accepted round's samples, the kept become the replay buffer and the rest lose their images."""
    choices = {choice.index: choice for choice in kept}
    new_scenes: dict[int, int | None] = {}
    for index, sample in enumerate(samples):
        choice = choices.get(index)
        if sample.id is not None:  # one that was deleted while the round ran stays deleted
            kept_as = (choice.stratum, choice.difficulty, sample.image) if choice else ("seen", None, None)
            db.execute("UPDATE samples SET role = ?, difficulty = ?, image = ? WHERE id = ?", (*kept_as, sample.id))
        elif choice:
            if sample.scene not in new_scenes:
                new_scenes[sample.scene] = db.execute("INSERT INTO scenes (stream) VALUES (NULL)").lastrowid
            db.execute(
                "INSERT INTO samples (scene, role, time, video_time, difficulty, image) VALUES (?, ?, ?, ?, ?, ?)",
                (
                    new_scenes[sample.scene],
                    choice.stratum,
                    time.time(),
                    sample.video_time,
                    choice.difficulty,
                    sample.image,
                ),
            )
    oldest = "SELECT id FROM samples WHERE role = 'seen' ORDER BY id DESC LIMIT -1 OFFSET ?"
    db.execute(f"DELETE FROM samples WHERE id IN ({oldest})", (MAX_SEEN,))

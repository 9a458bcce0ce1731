"""The stored images that rounds train on.

A sample's role is `pool` while it waits for a round, and then a stratum of the replay buffer or `seen`. A seen one
keeps only its pixel sketch, by which a near-duplicate is known.
"""

from collections.abc import Collection, Iterable, Iterator

from hpq_device import records
from hpq_device.records import Frame, Replay, Selection
from hpq_device.store import scenes
from hpq_device.store.database import Connection
from hpq_edge.errors import NotFoundError
from hpq_edge.job import STRATA, Kept, Sample

MAX_SEEN = 50_000
_IN_REPLAY = f"role IN {STRATA}"
_HAS_IMAGE = f"role IN {('pool', *STRATA)}"


def counts(db: Connection) -> dict[str, int]:
    """By role, for the pool and each stratum."""
    found = dict(db.execute(f"SELECT role, count(*) FROM samples WHERE {_HAS_IMAGE} GROUP BY role"))
    return {role: found.get(role, 0) for role in ("pool", *STRATA)}


def pool_by_scene(db: Connection) -> dict[int, int]:
    return dict(db.execute("SELECT scene, count(*) FROM samples WHERE role = 'pool' GROUP BY scene"))


def newest_id(db: Connection) -> int:
    return db.execute("SELECT coalesce(max(id), 0) FROM samples").fetchone()[0]


def waiting_after(db: Connection, sample: int) -> int:
    """How many of the pool's samples are newer than that one."""
    return db.execute("SELECT count(*) FROM samples WHERE role = 'pool' AND id > ?", (sample,)).fetchone()[0]


def most_waiting_in_unlearned_scene(db: Connection, after: int) -> int:
    query = """SELECT coalesce(max(waiting), 0) FROM (
        SELECT scene, count(*) AS waiting FROM samples WHERE role = 'pool' AND id > ? GROUP BY scene
    ) AS pools WHERE NOT EXISTS (SELECT 1 FROM samples WHERE scene = pools.scene AND role != 'pool')"""
    return db.execute(query, (after,)).fetchone()[0]


def read(db: Connection, *, pool: bool) -> Iterator[Sample]:
    """The replay buffer, with or without the pool."""
    stream = "SELECT stream FROM scenes WHERE scenes.id = scene"
    for row in db.execute(
        f"SELECT *, ({stream}) AS stream FROM samples WHERE {_HAS_IMAGE if pool else _IN_REPLAY} ORDER BY id"
    ):
        fields = {name: row[name] for name in ("image", "scene", "stream", "time", "video_time", "id")}
        yield Sample(replay=row["role"] != "pool", **fields)


def image(db: Connection, sample: int) -> bytes:
    if found := images(db, [sample]).get(sample):
        return found
    raise NotFoundError(f"The sample {sample} is in neither the pool nor the replay buffer; take one from /v1/replay.")


def images(db: Connection, ids: Iterable[int]) -> dict[int, bytes]:
    """Of those samples that still have one."""
    query = "SELECT id, image FROM samples WHERE id = ? AND image NOTNULL"
    return {row["id"]: row["image"] for sample in ids for row in db.execute(query, (sample,))}


def even_ids(db: Connection, limit: int) -> list[int]:
    """Samples spread evenly over the pool and the replay buffer."""
    ids = [row[0] for row in db.execute(f"SELECT id FROM samples WHERE {_HAS_IMAGE} ORDER BY id")]
    return [ids[place] for place in _even_places(len(ids), limit)]


def newest_images(db: Connection, scene: int, limit: int) -> list[bytes]:
    query = "SELECT image FROM samples WHERE scene = ? AND role != 'seen' ORDER BY id DESC LIMIT ?"
    return [row[0] for row in db.execute(query, (scene, limit))]


def newest_sketches(db: Connection, scene: int, limit: int) -> list[bytes]:
    """The pixel sketches by which duplicates are known, the oldest of them first."""
    query = "SELECT sketch FROM samples WHERE scene = ? AND sketch NOTNULL ORDER BY id DESC LIMIT ?"
    return [row[0] for row in db.execute(query, (scene, limit))][::-1]


def replay_overview(db: Connection, limit: int) -> Replay:
    """Some of each stratum, spread evenly over its scenes."""
    strata = {}
    for stratum in STRATA:
        query = "SELECT id, scene, difficulty FROM samples WHERE role = ? ORDER BY scene"
        rows = db.execute(query, (stratum,)).fetchall()
        strata[stratum] = [records.Sample(*rows[place]) for place in _even_places(len(rows), limit)]
    return Replay(**strata)


def add_to_pool(db: Connection, scene: int, frame: Frame, sketch: bytes, jpeg: bytes) -> None:
    row = (scene, frame.time, None if frame.is_photo else frame.time, sketch, jpeg)
    db.execute("INSERT INTO samples (scene, role, time, video_time, sketch, image) VALUES (?, 'pool', ?, ?, ?, ?)", row)


def discard_from_pool(db: Connection, scene: int, place: int) -> None:
    """Discards the sample at that place among the scene's."""
    chosen = "SELECT id FROM samples WHERE role = 'pool' AND scene = ? LIMIT 1 OFFSET ?"
    db.execute(f"DELETE FROM samples WHERE id = ({chosen})", (scene, place))


def keep_after_round(db: Connection, samples: Iterable[Sample], kept: list[Kept]) -> None:
    """Of an accepted round's samples, the kept become the replay buffer and the rest lose their images."""
    choices = {choice.index: choice for choice in kept}
    new_scenes: dict[int, int] = {}
    for index, sample in enumerate(samples):
        choice = choices.get(index)
        if sample.id is not None:  # one that was deleted while the round ran stays deleted
            kept_as = (choice.stratum, choice.difficulty, sample.image) if choice else ("seen", None, None)
            db.execute("UPDATE samples SET role = ?, difficulty = ?, image = ? WHERE id = ?", (*kept_as, sample.id))
        elif choice:
            if sample.scene not in new_scenes:
                new_scenes[sample.scene] = scenes.create(db, None)
            row = (
                new_scenes[sample.scene],
                choice.stratum,
                sample.time,
                sample.video_time,
                choice.difficulty,
                sample.image,
            )
            db.execute(
                "INSERT INTO samples (scene, role, time, video_time, difficulty, image) VALUES (?, ?, ?, ?, ?, ?)", row
            )
    oldest = "SELECT id FROM samples WHERE role = 'seen' ORDER BY id DESC LIMIT -1 OFFSET ?"
    db.execute(f"DELETE FROM samples WHERE id IN ({oldest})", (MAX_SEEN,))


def count_images(db: Connection, selection: Selection, cut_streams: Collection[str]) -> int:
    condition, parameters = scenes.selected_pictures(selection, cut_streams)
    return db.execute(f"SELECT count(*) FROM samples WHERE {_HAS_IMAGE} AND {condition}", parameters).fetchone()[0]


def delete(db: Connection, selection: Selection, cut_streams: Collection[str]) -> None:
    condition, parameters = scenes.selected_pictures(selection, cut_streams)
    db.execute(f"DELETE FROM samples WHERE {condition}", parameters)


def _even_places(count: int, limit: int) -> list[int]:
    taken = min(count, limit)
    return [step * (count - 1) // max(1, taken - 1) for step in range(taken)]

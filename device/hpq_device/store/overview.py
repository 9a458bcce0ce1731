"""What the web page shows of a state folder, each in a bounded number of rows however large the archive."""

from typing import Any

import numpy as np

from hpq_device.store import blocks
from hpq_device.store.database import Connection
from hpq_edge.errors import NotFoundError
from hpq_edge.job import STRATA

STRETCHES = 60


def timelines(db: Connection) -> list[dict[str, Any]]:
    """For each stream, the frames at which its latest scenes and generations began."""
    found = []
    for name, frames in db.execute("SELECT name, frames FROM streams WHERE frames").fetchall():
        query = "SELECT frame, scene FROM stretches WHERE stream = ? ORDER BY frame DESC LIMIT ?"
        scenes = [dict(row) for row in db.execute(query, (name, STRETCHES))][::-1]
        first = "SELECT first_frame FROM blocks WHERE stream = ? AND generation = number ORDER BY first_id LIMIT 1"
        query = f"SELECT ({first}) AS frame, number AS generation FROM generations ORDER BY number DESC LIMIT ?"
        begun = [dict(row) for row in db.execute(query, (name, STRETCHES)) if row["frame"] is not None]
        if scenes:
            found.append(
                {
                    "stream": name,
                    "frames": frames,
                    "scenes": scenes,
                    "generations": sorted(begun, key=lambda row: row["frame"]),
                }
            )
    return found


def newest_moments(db: Connection, limit: int) -> list[dict[str, Any]]:
    moments: list[dict[str, Any]] = []
    for row in db.execute("SELECT * FROM blocks ORDER BY last_id DESC LIMIT ?", (limit,)):
        if len(moments) >= limit and row["last_id"] < moments[limit - 1]["id"]:
            break
        moments = sorted(moments + blocks.moment_spans(row, slice(-limit, None)), key=lambda moment: -moment["id"])
    return moments[:limit]


def replay(db: Connection, limit: int) -> dict[str, list[dict[str, Any]]]:
    """An even sample of each stratum, over its scenes."""
    found = {}
    for stratum in STRATA:
        rows = db.execute(
            "SELECT id, scene, difficulty FROM samples WHERE role = ? ORDER BY scene", (stratum,)
        ).fetchall()
        found[stratum] = [dict(rows[place]) for place in _even(len(rows), limit)]
    return found


def some_samples(db: Connection, limit: int) -> list[int]:
    ids = [row[0] for row in db.execute(f"SELECT id FROM samples WHERE role IN {('pool', *STRATA)} ORDER BY id")]
    return [ids[place] for place in _even(len(ids), limit)]


def sample_image(db: Connection, sample: int) -> bytes:
    if image := db.execute("SELECT max(image) FROM samples WHERE id = ?", (sample,)).fetchone()[0]:
        return image
    raise NotFoundError(f"The sample {sample} is in neither the pool nor the replay buffer; take one from /v1/replay.")


def _even(count: int, limit: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, limit)).astype(int).tolist()

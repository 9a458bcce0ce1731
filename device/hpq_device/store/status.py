"""The summary that `status` and /v1/status give."""

import json
from typing import Any

from hpq_device.store import samples
from hpq_device.store.database import fact
from hpq_device.store.folder import State


def read_status(state: State, activity: dict[str, Any] | None = None) -> dict[str, Any]:
    """The daemon passes its own `activity`, which is true even while it cannot write."""
    db, running = state.db, bool(activity) or state.has_writer()
    replay = samples.counts(db)
    pool = replay.pop("pool")
    daemon = activity or (json.loads(fact(db, "daemon", "{}")) if running else {})
    conditions = daemon.get("streams", {})
    return {
        "frames": fact(db, "frames", 0),
        "dropped": fact(db, "dropped", 0),
        "deleted": fact(db, "deleted", 0),
        "generation": fact(db, "live"),
        "scenes": db.execute("SELECT count(stream) FROM scenes").fetchone()[0],
        "rounds": fact(db, "rounds", 0),
        "replay": replay,
        "pool": pool,
        "provider": fact(db, "provider"),
        "bytes": state.bytes(),
        "running": running,
        "url": daemon.get("url"),
        "training": daemon.get("training"),
        "problem": daemon.get("problem"),
        "streams": [
            {**row, "condition": conditions.get(row["name"], "closed")}
            for row in map(dict, db.execute("SELECT name, source, frames FROM streams"))
            if row["frames"] or row["name"] in conditions
        ],
    }

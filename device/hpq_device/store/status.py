"""The summary that `status` and /v1/status give."""

import msgspec

from hpq_device.records import Activity, Status, Stream, StreamActivity
from hpq_device.store import budget, facts, generations, samples, scenes, streams
from hpq_device.store.facts import Fact
from hpq_device.store.folder import State


def read_status(state: State, activity: Activity | None = None) -> Status:
    """The daemon passes its own `activity`, which is true even while it cannot write."""
    db = state.db
    running = activity is not None or state.has_writer()
    if activity is None:
        noted = facts.get(db, Fact.ACTIVITY) if running else None
        activity = msgspec.json.decode(noted or "{}", type=Activity)
    shown = []
    for stream in streams.listing(db):
        now = activity.streams.get(stream.name, StreamActivity())
        if stream.frames or stream.name in activity.streams:
            shown.append(Stream(stream.name, stream.source, stream.frames, now.condition, now.skipped, now.problem))
    replay = samples.counts(db)
    pool = replay.pop("pool")
    return Status(
        frames=facts.count(db, Fact.FRAMES),
        dropped=facts.count(db, Fact.DROPPED),
        deleted=facts.count(db, Fact.DELETED_FRAMES),
        generation=generations.live(db),
        scenes=scenes.count(db),
        rounds=facts.count(db, Fact.ROUNDS),
        replay=replay,
        pool=pool,
        provider=facts.get(db, Fact.PROVIDER),
        bytes=state.bytes(),
        budget=budget.outlook(db, activity.streams or [stream.name for stream in shown]),
        running=running,
        url=activity.url,
        training=activity.training,
        problem=activity.problem,
        streams=shown,
    )

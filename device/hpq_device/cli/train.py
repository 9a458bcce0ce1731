import itertools
import math
import time

import click
import msgspec

from hpq_edge.options import LEARNING, Invocation, shared_options

READING_SHARE = 0.1  # of --minutes


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SRC...")
@shared_options("region", "trainer", *LEARNING)
def train(call: Invocation, sources: tuple[str, ...]) -> None:
    """Run one round on these images, videos or folders, with the replay buffer mixed in.

    The candidate goes live only if it passes the gate. A refusal still exits with 0.
    """
    started = time.monotonic()
    from hpq_device.cli import foreground
    from hpq_device.cli.inputs import counted_frames, finite_sources
    from hpq_device.jobs import rounds as jobs
    from hpq_device.jobs.child import reach_cluster
    from hpq_device.jobs.material import gather
    from hpq_device.models.cache import Models
    from hpq_device.store import generations, samples
    from hpq_device.store.folder import State

    state, parsed = State(call.state), finite_sources(call, sources)
    reach_cluster(call.settings.training.trainer)
    foreground.ensure_live_generation(state, call.settings)
    size = call.settings.model(Models(state).manifest(generations.live(state.db)).model).size
    seconds = READING_SHARE * call.settings.training.minutes * 60 or math.inf
    fresh = gather(counted_frames(parsed, size, shuffle=True), time.monotonic() + seconds)
    waiting = time.monotonic()
    with foreground.only_job(state):
        started += time.monotonic() - waiting  # another round's time is not this one's
        foreground.retire_old_generations(state, call.settings)
        material = itertools.chain(fresh, samples.read(state.db, pool=False))
        folder = jobs.prepare(state, "round", call.settings, material, started=started)
        fresh.clear()
        result = foreground.run_and_store(state, folder)
    live = generations.live(state.db)
    verdict = "Accepted as generation {}" if result.accepted else "Refused, so generation {} stays live"
    pinned = f" Generation {live} is pinned, and stays live." * (live != result.generation)
    record = msgspec.structs.asdict(result)
    call.emit(record, f"{verdict.format(result.generation)}: {result.reason}.{pinned}")

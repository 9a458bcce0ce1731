"""`hpq-edge train`."""

import itertools
import math
import time

import click

from hpq_edge.options import LEARNING, Invocation, shared_options

READING_SHARE = 0.1  # of --minutes


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SRC...")
@shared_options("region", "trainer", *LEARNING)
def train(call: Invocation, sources: tuple[str, ...]) -> None:
    """Run one round on these images, videos or folders, with the replay buffer and stored pictures mixed in.

    The candidate goes live only if it passes the gate. The archive is then refreshed. A refusal still exits with 0.
    """
    started = time.monotonic()
    from hpq_device.cli import foreground
    from hpq_device.cli.inputs import counted_frames, finite_sources, sole_region
    from hpq_device.jobs import rounds
    from hpq_device.jobs.material import gather, stored_samples
    from hpq_device.jobs.trainer import reach_cluster
    from hpq_device.models.cache import Models
    from hpq_device.store import generations
    from hpq_device.store.folder import State

    settings = call.settings
    parsed = finite_sources(call, sources)
    state = State(call.state)
    reach_cluster(settings.training.trainer)
    foreground.ensure_live_generation(state, settings)
    size = settings.model(Models(state).live_manifest().model).size
    frames = counted_frames(parsed, size, sole_region(call, state.db, size), shuffle=True)
    reading_seconds = READING_SHARE * settings.training.minutes * 60 or math.inf
    fresh = gather(frames, deadline=time.monotonic() + reading_seconds)

    waiting_since = time.monotonic()
    with foreground.only_job(state):
        started += time.monotonic() - waiting_since  # another round's time is not this one's
        foreground.retire_old_generations(state, settings)
        material = itertools.chain(fresh, stored_samples(state.db, settings.training, pool=False))
        folder = rounds.prepare(state, "round", settings, material, started=started)
        fresh.clear()  # the trainer needs the memory
        result = foreground.run_and_store(state, folder)
        foreground.refresh_archive(state)

    if result.accepted:
        text = f"Accepted as generation {result.generation}: {result.reason}."
    else:
        text = f"Refused, so generation {result.generation} stays live: {result.reason}."
    live = generations.live(state.db)
    if live != result.generation:
        text += f" Generation {live} is pinned, and stays live."
    call.emit(result, text)

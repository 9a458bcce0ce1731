"""Jobs that a command runs and waits for, with a progress bar."""

import contextlib
import itertools
import logging
import threading
from collections.abc import Iterator

from hpq_device.capture import demo
from hpq_device.daemon import changes
from hpq_device.jobs import retirement
from hpq_device.jobs import rounds as jobs
from hpq_device.jobs.child import run_in_child
from hpq_device.jobs.rounds import Result
from hpq_device.models import health
from hpq_device.models.cache import Models
from hpq_device.store import generations, samples
from hpq_device.store.folder import State
from hpq_edge.console import progress_bar
from hpq_edge.images import to_jpeg
from hpq_edge.job import MIN_SAMPLES, RoundFolder, Sample
from hpq_edge.settings import Settings

CONVERSION_IMAGES = 2000
log = logging.getLogger(__name__)


@contextlib.contextmanager
def only_job(state: State) -> Iterator[None]:
    state.create()
    if not state.try_round_lock():
        log.info("Waiting for the round that is running to end.")
        state.round_lock.acquire()
    try:
        yield
    finally:
        jobs.discard(state)
        state.round_lock.release()


def run_and_store(state: State, folder: RoundFolder) -> Result:
    with progress_bar() as progress:
        progress("starting the trainer", 0)
        run_in_child(folder, progress, threading.Event())
    return changes.submit(state, changes.StoreJob(), Result)


def ensure_live_generation(state: State, settings: Settings) -> None:
    """Builds generation 0 for a new state, and steps back from a damaged generation."""
    if generations.live(state.db) is None:
        with only_job(state):
            if generations.live(state.db) is None:
                log.info("Building generation 0 from %s, once.", settings.model().backbone)
                run_and_store(state, jobs.prepare(state, "first", settings))
    elif health.damage(generations.folder_of(state, None)):
        changes.submit(state, changes.FallBack())
        log.warning("The live generation was damaged, so generation %s took its place.", generations.live(state.db))


def retire_old_generations(state: State, settings: Settings) -> None:
    models = Models(state)
    if numbers := retirement.due(models, state.db, settings.daemon):
        with progress_bar() as progress:
            retirement.build_bridge(models, numbers, progress)
        changes.submit(state, changes.Retire(numbers))


def convert(state: State, generation: int, precision: str) -> int:
    """Makes a new generation with the same weights in another precision, and returns its number."""
    with only_job(state):
        material = list(itertools.islice(samples.read(state.db, pool=True), CONVERSION_IMAGES))
        if len(material) < MIN_SAMPLES:
            if precision == "int8":
                log.warning("This state holds no images yet, so int8 is calibrated and checked on drawn ones only.")
            drawn = itertools.islice(demo.demo_frames(demo.SIDE, step=11), demo.ONE_TOUR // 11)
            material = [Sample(image=to_jpeg(frame.pixels), scene=0) for frame in drawn]
        folder = jobs.prepare(state, "convert", Settings(precision=precision), material, parent=generation)
        return run_and_store(state, folder).generation

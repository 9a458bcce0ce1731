"""Jobs that a command runs and waits for, with a progress bar."""

import contextlib
import itertools
import logging
import threading
from collections.abc import Iterator
from pathlib import Path

from hpq_device.capture import demo
from hpq_device.daemon import changes, inbox
from hpq_device.jobs import retirement, rounds
from hpq_device.jobs.refresh import derive
from hpq_device.jobs.trainer import run_trainer
from hpq_device.models import health
from hpq_device.models.cache import Models
from hpq_device.records import RoundResult
from hpq_device.store import generations, refresh, refresh_progress, samples
from hpq_device.store.folder import State
from hpq_edge.bundle import read_manifest
from hpq_edge.console import progress_bar
from hpq_edge.images import to_jpeg
from hpq_edge.job import MIN_SAMPLES, Outcome, RoundFolder, Sample
from hpq_edge.settings import Settings

CONVERSION_IMAGES = 2000  # the most on which int8 is calibrated and checked
DEMO_STEP = 11  # with none stored, every so many of the demo's pictures stand in
log = logging.getLogger(__name__)


@contextlib.contextmanager
def only_job(state: State) -> Iterator[None]:
    """Holds the round lock, after waiting for any job that has it."""
    state.create()
    if not state.try_round_lock():
        log.info("Waiting for the round that is running to end.")
        state.round_lock.acquire()
    try:
        yield
    finally:
        rounds.discard(state)
        state.round_lock.release()


def run_and_store(state: State, folder: RoundFolder) -> RoundResult:
    with progress_bar() as progress:
        progress("starting the trainer", 0)
        run_trainer(folder, progress, threading.Event())
    return inbox.submit(state, changes.StoreRound())


def ensure_live_generation(state: State, settings: Settings) -> None:
    """Builds generation 0 for a new state, and steps back from a damaged generation."""
    if generations.live(state.db) is None:
        with only_job(state):
            if generations.live(state.db) is None:  # another command may have built it meanwhile
                log.info("Building generation 0 from %s, once.", settings.model().backbone)
                run_and_store(state, rounds.prepare(state, "first", settings))
    elif health.damage(generations.folder_of(state, None)):
        inbox.submit(state, changes.FallBack())
        log.warning("The live generation was damaged, so generation %s took its place.", generations.live(state.db))


def retire_old_generations(state: State, settings: Settings) -> None:
    """Call it inside `only_job`."""
    models = Models(state)
    if numbers := retirement.due(models, state.db, settings.daemon):
        with progress_bar() as progress:
            retirement.build_bridge(models, numbers, progress)
        inbox.submit(state, changes.Retire(numbers))


def refresh_archive(state: State) -> None:
    """Call it inside `only_job`. It leaves the work to a daemon, if one runs."""
    models = Models(state)
    with progress_bar() as progress:
        while refresh_progress.is_owed(state.db) and not state.has_writer():
            step = refresh.next_step(state.db)
            inbox.submit(state, changes.StoreRefresh(step, derive(models, step, progress)))


def convert(state: State, generation: int, precision: str) -> int:
    """Makes a new generation with the same weights in another precision, and returns its number."""
    with only_job(state):
        material = list(itertools.islice(samples.read(state.db, pool=True), CONVERSION_IMAGES))
        if len(material) < MIN_SAMPLES:
            if precision == "int8":
                log.warning("This state holds no images yet, so int8 is calibrated and checked on drawn ones only.")
            drawn = demo.pictures(demo.SIDE, demo.ONE_TOUR // DEMO_STEP, step=DEMO_STEP)
            material = [Sample(image=to_jpeg(pixels), scene=0) for pixels in drawn]
        folder = rounds.prepare(state, "convert", Settings(precision=precision), material, parent=generation)
        return run_and_store(state, folder).generation


def import_bundle(state: State, settings: Settings, source: Path) -> int:
    """Installs an exported bundle as a new generation, and returns its number."""
    from hpq_export.unpacking import unpack_bundle  # onnx is slow to import

    manifest = read_manifest(source)
    with only_job(state):
        retire_old_generations(state, settings)
        folder = rounds.prepare(state, "import", settings)
        unpack_bundle(source, folder.candidate)
        reason = f"imported generation {manifest.generation} with the sha256 {manifest.sha256[:12]}"
        folder.write_outcome(Outcome(accepted=True, reason=reason))
        return inbox.submit(state, changes.StoreRound()).generation

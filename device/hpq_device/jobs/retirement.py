"""Bounds the disk and the search time that old generations take. Hold `state.round_lock` throughout.

A retired generation loses its backbone, head and weights. Its codes stay, and are searched through the bridge.
"""

import contextlib
import itertools
import logging
import shutil
import threading
from collections.abc import Iterator

import numpy as np

from hpq_device.capture import demo
from hpq_device.models.bridge import Bridge, Projection
from hpq_device.models.cache import Models
from hpq_device.models.projections import Projector
from hpq_device.store import archive, generations, samples, thumbnails
from hpq_device.store.database import Connection
from hpq_device.store.folder import State
from hpq_device.store.generations import Kept
from hpq_edge import bundle
from hpq_edge.errors import UserError
from hpq_edge.images import read_image, scale
from hpq_edge.job import Progress
from hpq_edge.settings import DaemonSettings
from hpq_edge.system import return_freed_memory

# The bridge is fitted on up to this many training images and thumbnails. Crops make up for too few.
TRAINING_IMAGES, THUMBNAILS, FEWEST_IMAGES = 2000, 1000, 1500
IMAGES_AT_ONCE = 256
log = logging.getLogger(__name__)


class RetirementJob:
    """Retires some generations in the daemon's background."""

    def __init__(self, models: Models, numbers: list[int]) -> None:
        self._models = models
        self._numbers = numbers

    def run(self, progress: Progress, stop: threading.Event) -> None:
        build_bridge(self._models, self._numbers, progress)

    def finish(self, db: Connection, error: BaseException | None) -> None:
        if error:
            log.warning("Old generations could not be retired (%s); the next round tries again.", error)
        else:
            retire(self._models.state, db, self._numbers)
        return_freed_memory()


def due(models: Models, db: Connection, settings: DaemonSettings) -> list[int]:
    """The whole generations that are neither among the newest, nor live, nor asked for by clients."""
    whole = [generation for generation in reversed(generations.stored(db)) if generation.kept == "whole"]
    spared = {generations.live(db), generations.latest(db), *generations.in_use(db)}
    backbones = set[str]()
    for number, _, origin in whole[: settings.kept_generations]:
        with contextlib.suppress(UserError):
            backbone = models.manifest(number).backbone_sha256
            # A converted generation is its parent's backbone in another precision, so it takes no place of its own.
            if origin != "convert" and len(backbones) < settings.kept_backbones:
                backbones.add(backbone)
            if origin == "convert" or backbone in backbones:
                spared.add(number)
    return [generation.number for generation in whole if generation.number not in spared]


def build_bridge(models: Models, numbers: list[int], progress: Progress) -> None:
    """Fits a bridge for these generations and those that retired earlier, from the live one's features."""
    db, live = models.state.db, models.live_manifest()
    bridged = [generation.number for generation in generations.stored(db) if generation.kept == "bridged"]
    served = sorted({*bridged, *numbers}.intersection(_with_codes(db)))
    if not served:
        models.state.bridge.unlink(missing_ok=True)
        return
    features: list[np.ndarray] = []
    projections: dict[int, list[Projection]] = {number: [] for number in served}
    pictures = _site_pictures(db, max(served), models.largest_size([*served, live.generation]))
    while batch := list(itertools.islice(pictures, IMAGES_AT_ONCE)):
        progress("bridging old generations", IMAGES_AT_ONCE * len(features) / (TRAINING_IMAGES + THUMBNAILS))
        projector = Projector(models, batch)
        features.append(projector.features(live.generation))
        for number in list(projections):
            try:
                projections[number].append(projector.project(number))
            except UserError:  # damaged, and it must not hold up the others
                del projections[number]
    targets = {}
    for number in list(projections):  # popped one by one, so that only one is in memory twice
        targets[number] = Projection(*map(np.concatenate, zip(*projections.pop(number), strict=True)))
    if targets:
        Bridge.fit(live.generation, np.concatenate(features), targets).save(models.state.bridge)


def retire(state: State, db: Connection, numbers: list[int]) -> None:
    """Deletes the models of these generations, once `build_bridge` has run for them.

    The files go only once the database says so, and any that a power cut left go too.
    """
    bridge = Models(state).bridge()
    needed = {generations.live(db), bridge.anchor if bridge else None}
    with_codes = _with_codes(db)
    for number, kept, _ in generations.stored(db):
        if number in needed or kept == "gone" or (kept == "whole" and number not in numbers):
            continue
        fate: Kept = "damaged"  # it has codes, but could not be loaded for the bridge, so its files stay for a repair
        if number not in with_codes:
            fate = "gone"
        elif kept == "bridged" or (bridge and number in bridge.shapes):
            fate = "bridged"
        generations.set_kept(db, number, fate)
    db.commit()
    for number, kept, _ in generations.stored(db):
        folder = state.generation(number)
        if kept == "gone" and folder.exists():
            shutil.rmtree(folder)
        elif kept == "bridged":
            for name in (bundle.ENCODER, bundle.HEAD, bundle.WEIGHTS, bundle.MEMORY, bundle.DESCRIBER):
                (folder / name).unlink(missing_ok=True)
            for cache in folder.glob("tensorrt-*"):
                shutil.rmtree(cache)


def _with_codes(db: Connection) -> set[int]:
    """The generations that issued a stored code, or made a stored entry."""
    return {*archive.generations_with_codes(db), *generations.with_entries(db)}


def _site_pictures(db: Connection, newest_retired: int, size: int) -> Iterator[np.ndarray]:
    """The site's own pictures, those that the retired generations encoded among them."""
    files = list(samples.images(db, samples.even_ids(db, TRAINING_IMAGES)).values())
    files += thumbnails.spread(db, archive.last_id_of(db, newest_retired), THUMBNAILS)
    if not files:
        yield from (scale(demo.draw(tick), size) for tick in range(FEWEST_IMAGES))
        return
    for file in files:
        yield read_image(file, size).pixels
    rng = np.random.default_rng(0)
    for file in itertools.islice(itertools.cycle(files), max(0, FEWEST_IMAGES - len(files))):
        top, left, bottom, right = rng.integers(size // 10, size=4)
        crop = read_image(file, size).pixels[top : size - bottom, left : size - right]
        yield scale(np.ascontiguousarray(crop), size)

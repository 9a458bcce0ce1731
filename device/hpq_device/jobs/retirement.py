"""Bounds the disk and the search time that old generations take. Hold `state.round_lock` throughout.

A retired generation loses its backbone, head and weights. Its codes stay, and are searched through the bridge.
"""

import contextlib
import itertools
import json
import shutil
from collections.abc import Iterator

import numpy as np

from hpq_device.capture import demo
from hpq_device.models.bridge import Bridge
from hpq_device.models.cache import Models
from hpq_device.models.look import Look
from hpq_device.store import generations
from hpq_device.store.blocks import MAX_RUNS
from hpq_device.store.database import Connection, fact
from hpq_device.store.folder import State
from hpq_edge import bundle
from hpq_edge.errors import UserError
from hpq_edge.images import read_image, scale
from hpq_edge.job import Progress
from hpq_edge.settings import DaemonSettings

TRAINING_IMAGES, THUMBNAILS, FEWEST_VIEWS = 2000, 1000, 1500
IN_USE, MOST_IN_USE = "in_use", 3
_HAS_CODES = "EXISTS (SELECT 1 FROM blocks WHERE generation = number)"


def with_use_of(in_use: str | None, number: int) -> str:
    """The fact that lists the last few generations that clients asked for by number."""
    numbers = json.loads(in_use or "[]")
    return json.dumps(numbers if number in numbers else [*numbers[1 - MOST_IN_USE :], number])


def due(models: Models, db: Connection, settings: DaemonSettings) -> list[int]:
    rows = db.execute("SELECT number, origin FROM generations WHERE kept = 'whole' ORDER BY number DESC").fetchall()
    backbones, spared = set[str](), {fact(db, "live"), generations.latest(db), *json.loads(fact(db, IN_USE, "[]"))}
    for number, origin in rows[: settings.kept_generations]:
        with contextlib.suppress(UserError):
            backbone = models.manifest(number).backbone_sha256
            if origin != "convert" and len(backbones) < settings.kept_backbones:
                backbones.add(backbone)
            if origin == "convert" or backbone in backbones:
                spared.add(number)
    return [number for number, _ in rows if number not in spared]


def build_bridge(models: Models, numbers: list[int], progress: Progress) -> None:
    """Makes it serve these generations and those that it served, from the live one's features."""
    db, live = models.state.db, models.manifest(models.number(None))
    rows = db.execute(f"SELECT number, kept FROM generations WHERE {_HAS_CODES}").fetchall()
    served = [number for number, kept in rows if kept == "bridged" or number in numbers]
    if not served:
        models.state.bridge.unlink(missing_ok=True)
        return
    targets, features = {}, list[np.ndarray]()
    sights: dict[int, list] = {number: [] for number in served}
    views = _views(db, max(served), max(models.largest_size(served), live.size[0]))
    while part := list(itertools.islice(views, 256)):
        progress("bridging old generations", min(1, 256 * len(features) / (TRAINING_IMAGES + THUMBNAILS)))
        look = Look(models, part)
        features.append(look.features(live.generation)[0])
        for number in list(sights):
            try:
                sights[number].append(look.through(number))
            except UserError:  # damaged, and it must not hold up the others
                del sights[number]
    for number in list(sights):
        tables, sketches = zip(*sights.pop(number), strict=True)
        targets[number] = np.concatenate(tables), np.concatenate(sketches)
    if targets:
        Bridge.fit(live.generation, np.concatenate(features), targets).save(models.state.bridge)


def retire(state: State, db: Connection, numbers: list[int]) -> None:
    """After `build_bridge`. The files go only once the database says so, and any that a power cut left go too."""
    bridge = Models(state).bridge()
    served, needed = (bridge.shapes, {bridge.anchor}) if bridge else ({}, set())
    query = f"SELECT number, kept, {_HAS_CODES} FROM generations WHERE kept != 'gone'"
    for number, kept, has_codes in db.execute(query).fetchall():
        if (number in numbers or kept != "whole") and number not in {fact(db, "live"), *needed}:
            fate = "gone" if not has_codes else "bridged" if number in served else "damaged"
            db.execute("UPDATE generations SET kept = ? WHERE number = ?", (fate, number))
    db.commit()
    fates = dict(db.execute("SELECT CAST(number AS TEXT), kept FROM generations WHERE kept IN ('bridged', 'gone')"))
    for folder in state.generations.iterdir():
        if fates.get(folder.name) == "gone":
            shutil.rmtree(folder)
        elif folder.name in fates:
            for name in (bundle.ENCODER, bundle.HEAD, bundle.WEIGHTS, bundle.MEMORY):
                (folder / name).unlink(missing_ok=True)
            for cache in folder.glob("tensorrt-*"):
                shutil.rmtree(cache)


def _views(db: Connection, newest: int, size: int) -> Iterator[np.ndarray]:
    """The site's own pictures, those of the retired generations among them, with crops of them if they are few."""
    training = "SELECT id FROM samples WHERE role != 'seen' ORDER BY random() LIMIT ?"
    stored = db.execute(f"SELECT image FROM samples WHERE id IN ({training})", (TRAINING_IMAGES,)).fetchall()
    first = db.execute("SELECT coalesce(min(id), 0) FROM thumbnails").fetchone()[0]
    last = db.execute("SELECT max(first_id) FROM blocks WHERE generation = ?", (newest,)).fetchone()[0] + MAX_RUNS
    query = "SELECT id, image FROM thumbnails WHERE id >= ? ORDER BY id LIMIT 1"
    spread = np.linspace(first, last, THUMBNAILS if last > first else 0).astype(int).tolist()
    thumbnails = dict(row for start in spread for row in db.execute(query, (start,)))
    files = [row[0] for row in stored] + list(thumbnails.values())
    if not files:
        yield from (frame.pixels for frame in itertools.islice(demo.demo_frames(size), FEWEST_VIEWS))
    rng = np.random.default_rng(0)
    for count, file in enumerate(itertools.islice(itertools.cycle(files), max(len(files), FEWEST_VIEWS))):
        pixels = read_image(file, size).pixels
        if count >= len(files):
            top, left, bottom, right = rng.integers(size // 10, size=4)
            pixels = scale(np.ascontiguousarray(pixels[top : size - bottom, left : size - right]), size)
        yield pixels

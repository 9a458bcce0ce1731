"""The pool: a bounded sample of each scene, free of near-duplicates, that waits for a round."""

import functools
import random

import numpy as np

from hpq_device.capture.frame import Frame
from hpq_device.store import samples
from hpq_device.store.database import Connection
from hpq_edge import looks, sketches
from hpq_edge.images import to_jpeg
from hpq_edge.retrieval import unit

REMEMBERED = 4096  # outlines of each scene
OPEN_SCENES = 32


class _Sketches:
    """A ring of one scene's newest outlines, those of samples already trained on included."""

    def __init__(self, db: Connection, scene: int) -> None:
        self.rows, self.count = np.empty((REMEMBERED, sketches.DIMENSIONS), np.float32), 0
        query = "SELECT sketch FROM samples WHERE scene = ? AND sketch IS NOT NULL ORDER BY id DESC LIMIT ?"
        for (stored,) in reversed(db.execute(query, (scene, REMEMBERED)).fetchall()):
            self.add(unit(np.frombuffer(stored, "<f2").astype(np.float32)))

    def add(self, sketch: np.ndarray) -> None:
        self.rows[self.count % REMEMBERED] = sketch
        self.count += 1

    def has(self, sketch: np.ndarray) -> bool:
        return bool((self.rows[: self.count] @ sketch).max(initial=-1) > looks.DUPLICATE)


class Pool:
    def __init__(self, db: Connection, capacity: int) -> None:
        self.db, self.capacity = db, capacity
        self._sketches = functools.lru_cache(OPEN_SCENES)(lambda scene: _Sketches(db, scene))
        self._rng = random.Random(0)
        self.recount()

    def recount(self) -> None:
        """After a round has taken its samples."""
        self._held = dict(self.db.execute("SELECT scene, count(*) FROM samples WHERE role = 'pool' GROUP BY scene"))
        self._offered = dict(self._held)

    def offer(self, scene: int, frames: list[Frame], cells: np.ndarray) -> None:
        known = self._sketches(scene)
        for frame, sketch in zip(frames, looks.outline(cells), strict=True):
            if not known.has(sketch):
                known.add(sketch)
                if self._make_room(scene):
                    stored = sketch.astype("<f2").tobytes(), to_jpeg(frame.pixels)
                    samples.add_to_pool(self.db, scene, frame.time, frame.still, *stored)
                    self._held[scene] = self._held.get(scene, 0) + 1

    def _make_room(self, scene: int) -> bool:
        """When full, the largest scene gives way, and keeps an even sample of all that it was offered."""
        self._offered[scene] = self._offered.get(scene, 0) + 1
        if sum(self._held.values()) < self.capacity:
            return True
        largest = max(self._held, key=lambda number: (self._held[number], number == scene))
        place = self._rng.randrange(self._offered[scene] if largest == scene else self._held[largest])
        if place >= self._held[largest]:
            return False
        query = "SELECT id FROM samples WHERE role = 'pool' AND scene = ? LIMIT 1 OFFSET ?"
        samples.discard(self.db, self.db.execute(query, (largest, place)).fetchone()[0])
        self._held[largest] -= 1
        return True

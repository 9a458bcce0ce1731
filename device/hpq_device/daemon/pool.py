"""The pool: a bounded sample of each scene, free of near-duplicates, that waits for a round."""

import functools

import numpy as np

from hpq_device.analysis.observation import Observation, cells_of_all
from hpq_device.analysis.sampling import MEMORY_SIZE, DuplicateFilter, Reservoir
from hpq_device.store import samples
from hpq_device.store.database import Connection
from hpq_edge import appearance
from hpq_edge.images import to_jpeg
from hpq_edge.retrieval import unit

OPEN_SCENES = 32  # their duplicate filters stay in memory, at 2 MB each
STORED_SKETCH = np.dtype("<f2")


class Pool:
    """Stores the frames that `analysis.sampling` admits. All streams share one."""

    def __init__(self, db: Connection, capacity: int) -> None:
        self._db = db
        self._capacity = capacity
        self._duplicate_filter = functools.lru_cache(OPEN_SCENES)(self._load_duplicate_filter)
        self.recount()

    def recount(self) -> None:
        """Call it after a round has taken its samples."""
        self._reservoir = Reservoir(self._capacity, samples.pool_by_scene(self._db))

    def reload(self) -> None:
        """Call it after samples were deleted."""
        self._duplicate_filter.cache_clear()
        self.recount()

    def offer(self, scene: int, observations: list[Observation]) -> None:
        moved = [observation for observation in observations if observation.moved]
        if not moved:
            return
        duplicates = self._duplicate_filter(scene)
        for observation, sketch in zip(moved, appearance.pixel_sketch(cells_of_all(moved)), strict=True):
            if not duplicates.is_new(sketch):
                continue
            admitted, displaced = self._reservoir.offer(scene)
            if displaced:
                samples.discard_from_pool(self._db, *displaced)
            if admitted:
                frame = observation.frame
                samples.add_to_pool(
                    self._db, scene, frame, sketch.astype(STORED_SKETCH).tobytes(), to_jpeg(frame.pixels)
                )

    def _load_duplicate_filter(self, scene: int) -> DuplicateFilter:
        stored = samples.newest_sketches(self._db, scene, MEMORY_SIZE)
        return DuplicateFilter(unit(np.frombuffer(sketch, STORED_SKETCH).astype(np.float32)) for sketch in stored)

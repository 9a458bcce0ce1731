"""Chooses the frames that enter the pool: no near-duplicates, and an even sample of each scene."""

import random
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hpq_edge import appearance, sketches

MEMORY_SIZE = 4096  # pixel sketches of each scene


class DuplicateFilter:
    """A ring of one scene's newest pixel sketches, those of samples already trained on included."""

    def __init__(self, known: Iterable[np.ndarray]) -> None:
        self._sketches = np.empty((MEMORY_SIZE, sketches.DIMENSIONS), np.float32)
        self._count = 0
        for sketch in known:
            self._add(sketch)

    def is_new(self, sketch: np.ndarray) -> bool:
        """Whether it is unlike all that are remembered. If so, it is remembered too."""
        if (self._sketches[: self._count] @ sketch).max(initial=-1) > appearance.DUPLICATE_COSINE:
            return False
        self._add(sketch)
        return True

    def _add(self, sketch: np.ndarray) -> None:
        self._sketches[self._count % MEMORY_SIZE] = sketch
        self._count += 1


class Admission(NamedTuple):
    """Whether a sample enters the pool, and which one leaves for it."""

    admitted: bool
    displaced: tuple[int, int] | None = None  # a scene, and a place among its samples


class Reservoir:
    """Reservoir sampling over several scenes. When the pool is full, the scene with the most samples gives way.

    >>> reservoir = Reservoir(capacity=2, held={1: 2})
    >>> reservoir.offer(scene=2).displaced[0]
    1
    """

    def __init__(self, capacity: int, held: dict[int, int]) -> None:
        """`held` counts each scene's samples in the pool."""
        self._capacity = capacity
        self._held = dict(held)
        self._offered = dict(held)
        self._random = random.Random(0)

    def offer(self, scene: int) -> Admission:
        self._offered[scene] = self._offered.get(scene, 0) + 1
        displaced = None
        if sum(self._held.values()) >= self._capacity:
            largest = max(self._held, key=lambda number: (self._held[number], number == scene))
            # Against itself, a scene keeps an even sample of all that it was offered.
            place = self._random.randrange(self._offered[scene] if largest == scene else self._held[largest])
            if place >= self._held[largest]:
                return Admission(False)
            self._held[largest] -= 1
            displaced = (largest, place)
        self._held[scene] = self._held.get(scene, 0) + 1
        return Admission(True, displaced)

"""A round's time, and passes over its samples that stop when their share of it is used."""

import math
import time
from collections.abc import Iterator

from hpq_edge.job import Progress

CLOSING_SECONDS = 3  # for the gate, the last export and storing the result


class Budget:
    def __init__(self, minutes: float, started: float | None, progress: Progress) -> None:
        self.seconds, self.progress = minutes * 60 or math.inf, progress
        self.started = started or time.monotonic()

    def used(self) -> float:
        return time.monotonic() - self.started

    def left(self) -> float:
        return max(1.0, self.seconds - CLOSING_SECONDS - self.used())

    def chunks(self, stage: str, total: int, size: int, share: float = 1, fewest: float = math.inf) -> Iterator[slice]:
        """Covers `total` items, or past the `fewest` as many as fit in that share of the time that is left."""
        started, seconds = time.monotonic(), share * self.left()
        for start in range(0, total, size):
            spent = (time.monotonic() - started) / seconds
            if spent >= 1 and start >= fewest:
                return
            self.progress(stage, max(start / total, min(spent, start / fewest)))
            yield slice(start, min(start + size, total))

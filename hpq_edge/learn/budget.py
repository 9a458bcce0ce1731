"""A round's time budget, and passes over its samples that stop when their share of it is used."""

import math
import time
from collections.abc import Iterator

from hpq_edge.job import Progress

CLOSING_SECONDS = 3  # kept back for the gate, the last export and storing the result
MIN_SECONDS_LEFT = 1.0  # so that each stage of an overdue round still does something


class Budget:
    """The clock of one round, and the callback to which the round reports its progress.

    With `minutes` of 0 there is no limit. `started` is by `time.monotonic`, and None means now.
    """

    def __init__(self, minutes: float, started: float | None, progress: Progress) -> None:
        self.seconds = minutes * 60 if minutes else math.inf
        self.started = started or time.monotonic()
        self.progress = progress

    def used(self) -> float:
        """Return the seconds since the round started."""
        return time.monotonic() - self.started

    def left(self) -> float:
        """Return the seconds that the remaining stages may share."""
        return max(MIN_SECONDS_LEFT, self.seconds - CLOSING_SECONDS - self.used())

    def chunks(
        self, stage: str, total: int, size: int, share: float = 1, at_least: float = math.inf
    ) -> Iterator[slice]:
        """Yield consecutive slices of `total` items, and report the progress of `stage`.

        Once `at_least` items are covered, it stops early if it has used that `share` of the time that was left.
        By default it never stops early.
        """
        started = time.monotonic()
        allowed_seconds = share * self.left()
        for start in range(0, total, size):
            time_used = (time.monotonic() - started) / allowed_seconds
            early_stop = min(time_used, start / at_least)  # reaches 1 when both conditions hold
            if early_stop >= 1:
                return
            self.progress(stage, max(start / total, early_stop))
            yield slice(start, min(start + size, total))

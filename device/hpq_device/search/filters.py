"""Which moments a search may return."""

import math
from dataclasses import dataclass

import numpy as np

from hpq_device.search.segment import Segment
from hpq_device.store import blocks
from hpq_device.store.database import Connection


@dataclass(frozen=True)
class Filters:
    """A moment passes by its first frame."""

    stream: str | None = None
    scene: int | None = None
    since: float = -math.inf
    until: float = math.inf


class Sieve:
    """The filters, applied to one segment. A block is opened only if it is near and straddles a bound."""

    def __init__(self, db: Connection, filters: Filters, segment: Segment, evicted_through: int) -> None:
        self.db, self.filters, self.segment = db, filters, segment
        headers = segment.headers
        self.some = (headers["last_id"] > evicted_through) & (headers["latest"] >= filters.since)
        self.some &= headers["earliest"] <= filters.until
        self.whole = (headers["earliest"] >= filters.since) & (headers["latest"] <= filters.until)
        if filters.stream is not None:
            self.some &= headers["stream"] == filters.stream
        if filters.scene is not None:
            stream = db.execute("SELECT max(stream) FROM scenes WHERE id = ?", (filters.scene,)).fetchone()[0]
            query = "SELECT frame, scene = ? FROM stretches WHERE stream = ? ORDER BY frame"
            self._begins, self._wanted = np.array([(-1, 0), *db.execute(query, (filters.scene, stream))]).T
            first, last = self._stretch(headers["first_frame"]), self._stretch(headers["last_frame"])
            wanted_before = self._wanted.cumsum()
            self.some &= (headers["stream"] == stream) & (wanted_before[last] > (wanted_before - self._wanted)[first])
            self.whole &= first == last
        self._masks: dict[int, np.ndarray] = {}

    def __call__(self, moments: np.ndarray) -> np.ndarray:
        places, numbers = self.segment.locate(moments)
        passes = self.some[places]
        for place in np.unique(places[passes & ~self.whole[places]]).tolist():
            own = places == place
            passes[own] = self._mask(place)[numbers[own]]
        return passes

    def _stretch(self, frames: np.ndarray) -> np.ndarray:
        return self._begins.searchsorted(frames, "right") - 1

    def _mask(self, place: int) -> np.ndarray:
        if place not in self._masks:
            query = "SELECT starts, details FROM blocks WHERE first_id = ?"
            row = self.db.execute(query, (int(self.segment.headers["first_id"][place]),)).fetchone()
            details, starts = blocks.details_of(row["details"]), blocks.starts_of(row)
            times = details.milliseconds[starts] / 1000
            mask = (times >= self.filters.since) & (times <= self.filters.until)
            if self.filters.scene is not None:
                mask &= self._wanted[self._stretch(details.frames[starts])] == 1
            self._masks[place] = mask
        return self._masks[place]

"""Tells when a stream starts or stops looking like a watch's examples."""

from collections import Counter

import numpy as np

from hpq_device.analysis.scene import Sighting, features_of
from hpq_device.store import events, watches
from hpq_device.store.database import Connection
from hpq_edge.encoder import Encoder
from hpq_edge.images import read_image
from hpq_edge.retrieval import unit

# A frame's distance is one minus its best cosine to an example. Examples that differ more get a wider reach.
MIN_REACH, MAX_REACH, REACH_BY_SPREAD = 0.12, 0.35, 1.25
RELEASE = 1.25  # times the reach, so that a frame on the edge does not flicker
LASTING_FRAMES = 3


class Watches:
    """Every watch as one generation sees it. Build it afresh when either changes."""

    def __init__(self, db: Connection, encoder: Encoder) -> None:
        stored = watches.examples(db)
        self.names = list(stored)
        own = [
            unit(encoder.encode([read_image(file, encoder.size).pixels for file in files]).features)
            for files in stored.values()
        ]
        self.reaches = np.array([_reach(features) for features in own])
        self._starts = np.cumsum([0, *map(len, own)])[:-1]
        self._features = np.vstack(own) if own else np.empty(0)

    def distances(self, features: np.ndarray) -> np.ndarray:
        """[frames, watches], in reaches."""
        return (1 - np.maximum.reduceat(features @ self._features.T, self._starts, axis=1)) / self.reaches


def _reach(features: np.ndarray) -> float:
    nearest = (features @ features.T - 2 * np.eye(len(features))).max(1)
    spread = np.median(1 - nearest) if len(features) > 1 else 0
    return float(np.clip(REACH_BY_SPREAD * spread, MIN_REACH, MAX_REACH))


class Watcher:
    def __init__(self, db: Connection, stream: str, known: Watches) -> None:
        self.db, self.stream = db, stream
        self._matching = {watch for watch, own in watches.matching(db) if own == stream}
        self._against = Counter[str]()  # the frames in a row that disagree with a watch's state
        self.use(known)

    def use(self, known: Watches) -> None:
        self.known = known
        for name in self._matching - set(known.names):
            self._matching.remove(name)
            events.record(self.db, watches.STOPPED, watch=name, stream=self.stream, reason="the watch was removed")

    def observe(self, sightings: list[Sighting], scene: int | None) -> None:
        if not self.known.names:
            return
        distances = self.known.distances(features_of(sightings))
        for name, column in zip(self.known.names, distances.T.tolist(), strict=True):
            for sighting, distance in zip(sightings, column, strict=True):
                disagrees = distance > RELEASE if name in self._matching else distance < 1
                self._against[name] = self._against[name] + 1 if disagrees else 0
                if self._against[name] >= (1 if sighting.frame.still else LASTING_FRAMES):
                    self._matching ^= {name}
                    first = sighting.number - self._against.pop(name) + 1
                    where = {"stream": self.stream, "frame": first, "time": sighting.frame.time, "scene": scene}
                    kind = watches.STARTED if name in self._matching else watches.STOPPED
                    events.record(self.db, kind, watch=name, **where)

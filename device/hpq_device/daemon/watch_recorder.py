"""Connects one stream's watch detector to the state folder."""

import hashlib

import numpy as np

from hpq_device.analysis.observation import Observation
from hpq_device.analysis.watches import WatchDetector
from hpq_device.store import events, watches
from hpq_device.store.database import Connection
from hpq_edge.encoder import Encoder
from hpq_edge.retrieval import unit


class ExampleFeatures:
    """The features of watches' examples, kept so that streams which share examples encode them once."""

    def __init__(self) -> None:
        self._features: dict[tuple[str, bytes], np.ndarray] = {}

    def of(self, jpegs: list[bytes], encoder: Encoder) -> np.ndarray:
        key = encoder.manifest.backbone_sha256, hashlib.sha256(b"".join(jpegs)).digest()
        if key not in self._features:
            self._features[key] = unit(encoder.encode(jpegs).features)
        return self._features[key]

    def clear(self) -> None:
        self._features.clear()


class WatchRecorder:
    """Gives an event whenever the stream starts or stops matching a watch. Make a new one when either changes."""

    def __init__(self, db: Connection, stream: str, encoder: Encoder, features: ExampleFeatures) -> None:
        self._db = db
        self._stream = stream
        examples = {name: features.of(jpegs, encoder) for name, jpegs in watches.examples_for(db, stream).items()}
        matching = {watch for watch, its_stream in events.matching_watches(db) if its_stream == stream}
        for name in sorted(matching - examples.keys()):
            events.record(db, events.WATCH_STOPPED, watch=name, stream=stream, reason="the watch was removed")
        self._detector = WatchDetector(examples, matching)

    def observe(self, observations: list[Observation], scene: int | None) -> None:
        for switch in self._detector.observe(observations):
            kind = events.WATCH_STARTED if switch.matches else events.WATCH_STOPPED
            events.record(
                self._db, kind, at=switch.time, stream=self._stream, frame=switch.frame, scene=scene, watch=switch.watch
            )

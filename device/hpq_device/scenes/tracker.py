"""Follows one stream from scene to scene. A frame reaches the pool only once its scene is settled."""

from typing import NamedTuple

import numpy as np

from hpq_device.scenes import detector
from hpq_device.scenes.detector import Scene
from hpq_device.scenes.pool import Pool
from hpq_device.state import events
from hpq_device.state.database import Connection
from hpq_device.streams.frame import Frame
from hpq_edge.encoder import Encoder
from hpq_edge.images import read_image, to_jpeg
from hpq_edge.retrieval import unit

CHECK_EVERY = 8
KNOWN_SCENES = 64  # of a stream, that can be returned to


class Sighting(NamedTuple):
    frame: Frame
    number: int
    features: np.ndarray  # a unit vector
    moved: bool


class SceneTracker:
    def __init__(self, db: Connection, stream: str, pool: Pool, encoder: Encoder) -> None:
        self.db, self.stream, self.pool, self.encoder = db, stream, pool, encoder
        self._window: list[Sighting] = []
        self._unchecked = 0
        self._loaded: dict[int, Scene] = {}
        self._present = next(iter(self._known()), None)

    def observe(self, sighting: Sighting) -> None:
        if self._present is None:
            self._enter(None, sighting)
        self._window.append(sighting)
        self._unchecked += 1
        if self._unchecked == CHECK_EVERY:
            self._unchecked = 0
            self._check()

    def settle_all(self) -> None:
        self._settle(len(self._window))

    def use(self, encoder: Encoder) -> None:
        """Another backbone's features would look like a shift, so everything remembered is encoded afresh."""
        changed = encoder.manifest.backbone_sha256 != self.encoder.manifest.backbone_sha256
        self.encoder = encoder
        if changed:
            self._loaded.clear()
            fresh = self._encode([sighting.frame.pixels for sighting in self._window])
            self._window = [old._replace(features=new) for old, new in zip(self._window, fresh, strict=True)]

    def _check(self) -> None:
        assert self._present is not None
        scene, features = self._scene(self._present), _stacked(self._window)
        independent = detector.shuffled(features)
        if not len(scene.landmarks):
            self.settle_all()
        elif (onset := detector.find_onset(scene, features, independent)) is not None:
            self._settle(onset)
            others = [self._scene(number) for number in self._known() if number != scene.number]
            known, first = detector.recognise(others, features[onset:]), self._window[0]
            self._enter(known.number if known else None, first)
            details = {"stream": self.stream, "frame": first.number, "time": first.frame.time, "scene": self._present}
            events.record(self.db, "return" if known else "shift", **details)
            self.settle_all()
        else:
            kept = detector.SHUFFLED_WINDOW if independent else detector.VIDEO_WINDOW
            self._settle(len(self._window) - kept)

    def _settle(self, count: int) -> None:
        count = max(count, 0)
        settled, self._window = [sighting for sighting in self._window[:count] if sighting.moved], self._window[count:]
        if settled and self._present is not None:
            features = _stacked(settled)
            for slot, row in self._scene(self._present).absorb(features).items():
                landmark = (self._present, slot, to_jpeg(settled[row].frame.pixels))
                self.db.execute("INSERT OR REPLACE INTO landmarks VALUES (?, ?, ?)", landmark)
            self.pool.offer(self._present, [sighting.frame for sighting in settled], features)

    def _enter(self, known: int | None, first: Sighting) -> None:
        self._present = known or self.db.execute("INSERT INTO scenes (stream) VALUES (?)", (self.stream,)).lastrowid
        self.db.execute("INSERT OR REPLACE INTO stretches VALUES (?, ?, ?)", (self.stream, first.number, self._present))
        for number in self._known(KNOWN_SCENES + 1)[KNOWN_SCENES:]:
            self.db.execute("DELETE FROM landmarks WHERE scene = ?", (number,))
            self._loaded.pop(number, None)

    def _known(self, most: int = KNOWN_SCENES) -> list[int]:
        """The stream's scenes, the most recently visited first."""
        query = "SELECT scene FROM stretches WHERE stream = ? GROUP BY scene ORDER BY max(frame) DESC LIMIT ?"
        return [row[0] for row in self.db.execute(query, (self.stream, most))]

    def _scene(self, number: int) -> Scene:
        if number not in self._loaded:
            rows = self.db.execute("SELECT image FROM landmarks WHERE scene = ? ORDER BY slot", (number,))
            landmarks = self._encode([read_image(image, self.encoder.size).pixels for (image,) in rows])
            self._loaded[number] = Scene(number, landmarks)
        return self._loaded[number]

    def _encode(self, images: list[np.ndarray]) -> np.ndarray:
        return unit(self.encoder.encode(images).features)


def _stacked(sightings: list[Sighting]) -> np.ndarray:
    return np.array([sighting.features for sighting in sightings])

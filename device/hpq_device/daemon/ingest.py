"""One stream's way from frames to codes, the archive and its scenes."""

import math
import time

import numpy as np

from hpq_device.analysis.pool import Pool
from hpq_device.analysis.scene import Sighting
from hpq_device.analysis.tracker import SceneTracker
from hpq_device.analysis.watcher import Watcher, Watches
from hpq_device.capture.frame import Frame
from hpq_device.capture.motion import MotionFilter
from hpq_device.store import streams
from hpq_device.store.database import Connection
from hpq_device.store.writer import ArchiveWriter
from hpq_edge.encoder import Encoder
from hpq_edge.looks import cells_of
from hpq_edge.retrieval import unit
from hpq_edge.settings import DaemonSettings

PAUSE_SECONDS = 20.0


class Ingest:
    def __init__(
        self, db: Connection, stream: str, pool: Pool, encoder: Encoder, watches: Watches, settings: DaemonSettings
    ) -> None:
        self.db, self.stream, self.every_frame = db, stream, settings.every_frame
        self.archive = ArchiveWriter(db, stream, streams.frames_of(db, stream), encoder.manifest, settings.thumbnails)
        self.scenes = SceneTracker(db, stream, pool if settings.thumbnails or settings.train else None, encoder)
        self.watcher = Watcher(db, stream, watches)
        self.picture: np.ndarray | None = None  # the newest, for the web page
        self._motion, self._cells = MotionFilter(), np.empty(0)
        self._pauses_at = math.inf
        self.use(encoder)

    def use(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.archive.use(encoder.manifest)
        self.scenes.use(encoder)
        self._latest: tuple[bytes, np.ndarray] | None = None  # no old code is carried over

    def notice_pause(self) -> None:
        """The last images that were put into a folder must not wait for others, which may never come."""
        if time.monotonic() > self._pauses_at:
            self._pauses_at = math.inf
            self.scenes.offer_unsettled()

    def add(self, frames: list[Frame]) -> None:
        self._pauses_at = time.monotonic() + PAUSE_SECONDS
        cells, moved = [], []
        for frame in frames:
            # A repeat is looked at afresh if the frame that it repeats was dropped.
            if not (known := frame.repeat and frame.pixels is self.picture):
                self.picture, self._cells = frame.pixels, cells_of(frame.pixels)
            cells.append(self._cells)
            moved.append(not known and (frame.still or self._motion.moved(self._cells)))
        wanted = [self.every_frame or flag for flag in moved]
        wanted[0] |= self._latest is None
        if any(wanted):
            encoding = self.encoder.encode([frame.pixels for frame, flag in zip(frames, wanted, strict=True) if flag])
            fresh = zip(map(bytes, encoding.code), unit(encoding.features), strict=True)
        codes, sightings = [], []
        for place, frame in enumerate(frames):
            if wanted[place] or self._latest is None:
                self._latest = next(fresh)
            codes.append(self._latest[0])
            sightings.append(
                Sighting(frame, self.archive.next_frame + place, self._latest[1], cells[place], moved[place])
            )
            self.scenes.observe(sightings[-1])
        self.watcher.observe(sightings, self.scenes.present)
        self.archive.add(frames, codes, [sighting.features for sighting in sightings])
        streams.count_stored(self.db, self.stream, frames)

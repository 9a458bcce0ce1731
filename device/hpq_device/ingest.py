"""One stream's way from frames to codes, the archive and its scenes."""

import numpy as np

from hpq_device.alerts.watcher import Watcher, Watches
from hpq_device.archive.writer import ArchiveWriter
from hpq_device.scenes.motion import MotionFilter
from hpq_device.scenes.pool import Pool
from hpq_device.scenes.scene import Sighting
from hpq_device.scenes.tracker import SceneTracker
from hpq_device.state import streams
from hpq_device.state.database import Connection
from hpq_device.streams.frame import Frame
from hpq_edge.encoder import Encoder
from hpq_edge.looks import cells_of
from hpq_edge.retrieval import unit
from hpq_edge.settings import DaemonSettings


class Ingest:
    def __init__(
        self, db: Connection, stream: str, pool: Pool, encoder: Encoder, watches: Watches, settings: DaemonSettings
    ) -> None:
        self.db, self.stream, self.every_frame = db, stream, settings.every_frame
        self.archive = ArchiveWriter(db, stream, streams.frames_of(db, stream), encoder.manifest, settings.thumbnails)
        self.scenes = SceneTracker(db, stream, pool if settings.thumbnails or settings.train else None, encoder)
        self.watcher = Watcher(db, stream, watches)
        self.picture: np.ndarray | None = None  # the newest, for the web page
        self.use(encoder)

    def use(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.archive.use(encoder.manifest)
        self.scenes.use(encoder)
        self._motion = MotionFilter()  # a new one passes its first frame, so no old code is carried over
        self._latest: tuple[bytes, np.ndarray]

    def add(self, frames: list[Frame]) -> None:
        cells = [cells_of(frame.pixels) for frame in frames]
        moved = [frame.still or self._motion.moved(own) for frame, own in zip(frames, cells, strict=True)]
        wanted = [self.every_frame or flag for flag in moved]
        encoding = self.encoder.encode([frame.pixels for frame, flag in zip(frames, wanted, strict=True) if flag])
        fresh = zip(map(bytes, encoding.code), unit(encoding.features), strict=True)
        codes, sightings = [], []
        for number, (frame, encoded, own, flag) in enumerate(
            zip(frames, wanted, cells, moved, strict=True), self.archive.next_frame
        ):
            if encoded:
                self._latest = next(fresh)
            codes.append(self._latest[0])
            sightings.append(Sighting(frame, number, self._latest[1], own, flag))
            self.scenes.observe(sightings[-1])
        self.watcher.observe(sightings, self.scenes.present)
        self.archive.add(frames, codes, [sighting.features for sighting in sightings])
        self.picture = frames[-1].pixels
        streams.count_stored(self.db, self.stream, frames)

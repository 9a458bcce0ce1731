"""One stream's way from frames to codes, the archive, its scenes and its watches."""

import functools
import itertools
import math
import time
from collections.abc import Iterable, Iterator

import numpy as np

from hpq_device.analysis.observation import Observation
from hpq_device.capture.motion import MotionDetector
from hpq_device.daemon.pool import Pool
from hpq_device.daemon.scene_recorder import SceneRecorder
from hpq_device.daemon.watch_recorder import ExampleFeatures, WatchRecorder
from hpq_device.records import Frame, Selection
from hpq_device.store.database import Connection
from hpq_device.store.writer import ArchiveWriter, Encoded
from hpq_edge import codes, descriptors, perceptual_hash
from hpq_edge.appearance import cells_of
from hpq_edge.encoder import Encoder
from hpq_edge.images import scale
from hpq_edge.retrieval import unit
from hpq_edge.settings import DaemonSettings

PAUSE_SECONDS = 20.0  # after this long with no frame, the last ones stop waiting for their scene to be settled


class Pipeline:
    """Encodes one stream's frames, and hands them to the archive and the recorders. The loop commits."""

    def __init__(
        self,
        db: Connection,
        stream: str,
        encoder: Encoder,
        pool: Pool,
        examples: ExampleFeatures,
        settings: DaemonSettings,
    ) -> None:
        self.newest: Frame | None = None  # for the web page
        self._db = db
        self._stream = stream
        self._examples = examples
        self._every_frame = settings.every_frame
        self._encoder = self._next_encoder = encoder
        self._writer = ArchiveWriter(db, stream, encoder.generation, keeps_thumbnails=settings.thumbnails)
        self._scenes = SceneRecorder(db, stream, pool if settings.thumbnails or settings.train else None, encoder)
        self.reload_watches()
        self._motion = MotionDetector()
        self._cells = np.empty(0)  # of the newest frame
        self._last_encoded: Encoded | None = None  # which repeats take
        self._pauses_at = math.inf

    def add(self, frames: Iterable[Frame]) -> None:
        self._pauses_at = time.monotonic() + PAUSE_SECONDS
        for size, group in itertools.groupby(frames, lambda frame: len(frame.pixels)):
            if size == self._next_encoder.size:
                self._switch_encoder()
            batch = list(group)
            if size != self._encoder.size:  # the size has changed twice since they were decoded
                batch = [frame._replace(pixels=scale(frame.pixels, self._encoder.size)) for frame in batch]
            self._store(batch)

    def use(self, encoder: Encoder) -> None:
        """A generation of another size takes over with the first frame that was decoded at its size."""
        self._next_encoder = encoder
        if encoder.size == self._encoder.size:
            self._switch_encoder()
        else:
            self._writer.close_block()  # or its next save would undo the refresh of its entries

    def reload_watches(self) -> None:
        self._watches = WatchRecorder(self._db, self._stream, self._encoder, self._examples)

    def forget(self, selection: Selection, has_lost_frames: bool) -> None:
        """Drops what it holds of a selection that has been deleted."""
        if selection.stream not in (None, self._stream):
            return
        if has_lost_frames:  # the open block may hold them, and would be written again
            self._writer.close_block()
        if self.newest and selection.holds(self._stream, self.newest.time):
            self.newest = None
        self._scenes.forget(selection, has_lost_frames)
        self.reload_watches()

    def save(self) -> None:
        """Writes what is held in memory to the database, ahead of a commit."""
        self._writer.save()
        if time.monotonic() > self._pauses_at:  # a folder's last images must not wait for others that may never come
            self._pauses_at = math.inf
            self._scenes.offer_unsettled()

    def finish(self) -> None:
        """Call it at the stream's end."""
        self._scenes.settle_all()

    def _switch_encoder(self) -> None:
        if self._encoder is not self._next_encoder:
            self._encoder = self._next_encoder
            self._writer.close_block(self._encoder.generation)
            self._scenes.use(self._encoder)
            self.reload_watches()
            self._last_encoded = None

    def _store(self, frames: list[Frame]) -> None:
        cells, moved = zip(*map(self._look_at, frames), strict=True)
        encoded = self._encode(frames, moved)
        features = [each.features for each in encoded]
        numbers = itertools.count(self._writer.next_frame)
        observations = list(map(Observation, frames, numbers, features, cells, moved))
        for observation in observations:
            self._scenes.observe(observation)
        self._watches.observe(observations, self._scenes.present)
        self._writer.add(frames, encoded)

    def _look_at(self, frame: Frame) -> tuple[np.ndarray, bool]:
        """The frame's cells, and whether anything has moved since the last frame that did."""
        had_frame = self.newest is not None
        self.newest = frame
        if frame.is_repeat and had_frame:
            return self._cells, False
        self._cells = cells_of(frame.pixels)
        # A decoder that sends repeats has tested the others, but a snapshot camera and `every_frame` send none.
        return self._cells, frame.is_photo or self._motion.moved(self._cells)

    def _encode(self, frames: list[Frame], moved: Iterable[bool]) -> list[Encoded]:
        """A frame in which nothing moved takes the result of the one before."""
        needs_encoding = [self._every_frame or has_moved for has_moved in moved]
        if self._last_encoded is None:
            needs_encoding[0] = True
        fresh = self._run_encoder(list(itertools.compress(frames, needs_encoding)))
        results = []
        for is_fresh in needs_encoding:
            if is_fresh:
                self._last_encoded = next(fresh)
            assert self._last_encoded is not None
            results.append(self._last_encoded)
        return results

    def _run_encoder(self, frames: list[Frame]) -> Iterator[Encoded]:
        encoding = self._encoder.encode([frame.pixels for frame in frames])
        packed_codes = codes.pack(encoding.code, self._encoder.manifest.codewords)
        for code, features, table in zip(packed_codes, unit(encoding.features), encoding.table, strict=True):
            yield Encoded(code.tobytes(), features, functools.partial(self._descriptor, features, table))

    def _descriptor(self, features: np.ndarray, table: np.ndarray, frame: Frame) -> bytes:
        [vector] = self._encoder.describer.vectors(features[None], table[None])
        return descriptors.pack(vector, perceptual_hash.spectrum(frame.pixels), frame.is_photo)

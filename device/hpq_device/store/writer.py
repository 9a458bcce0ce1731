"""Appends one stream's frames to the archive."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hpq_device.records import Frame
from hpq_device.store import facts, streams, thumbnails
from hpq_device.store.blocks import MAX_RUNS, OpenBlock
from hpq_device.store.database import Connection
from hpq_device.store.entries import Entry
from hpq_device.store.facts import Fact
from hpq_edge.images import to_jpeg

# A moment goes on while its frames keep this cosine to its first.
SAME_MOMENT_COSINE = 0.92
# Its first few frames stay together unless the picture is cut, which spreads the cost of its entry and thumbnail.
MIN_MOMENT_FRAMES, CUT_COSINE = 4, 0.6
MAX_MOMENT_SECONDS = 60
TIME_TOLERANCE_MILLISECONDS = 40  # a run ends before one of its frames would lie further from its even place
THUMBNAIL_QUALITY = 80


class Encoded(NamedTuple):
    """What the encoder made of a frame."""

    packed_code: bytes
    features: np.ndarray  # a unit vector
    describe: Callable[[Frame], bytes]  # gives its descriptor, which only a moment's first frame needs


class _MomentStart(NamedTuple):
    frame: Frame
    features: np.ndarray
    number: int


class ArchiveWriter:
    """Packs a stream's frames into runs, moments and blocks. They reach the database at `save`."""

    def __init__(self, db: Connection, stream: str, generation: int, *, keeps_thumbnails: bool = True) -> None:
        self.next_frame = streams.frames_of(db, stream)
        self._db = db
        self._stream = stream
        self._keeps_thumbnails = keeps_thumbnails
        self._block = OpenBlock(stream, generation, self.next_frame)
        self._is_saved = True
        self._moment: _MomentStart | None = None
        self._periods = (0.0, math.inf)  # the least and most between the last run's frames that fit them all

    def add(self, frames: list[Frame], encoded: Sequence[Encoded]) -> None:
        last_id = facts.count(self._db, Fact.LAST_ID)
        pictures = {}
        for frame, (code, direction, describe) in zip(frames, encoded, strict=True):
            if len(self._block.ids) >= MAX_RUNS:
                self.close_block()
            block, milliseconds = self._block, round(frame.time * 1000)
            begins_moment = self._begins_moment(frame, direction)
            if begins_moment:
                self._moment = _MomentStart(frame, direction, self.next_frame)
                block.begin_moment(Entry(block.generation, code, describe(frame)), frame.source)
                if self._keeps_thumbnails:
                    pictures[last_id + 1] = to_jpeg(frame.pixels, THUMBNAIL_QUALITY)
            if begins_moment or code != block.packed_codes[-1] or not self._extend_run(milliseconds):
                last_id += 1
                block.add_run(last_id, code, milliseconds)
                self._periods = (0.0, math.inf)
            self.next_frame += 1
            self._is_saved = False
        facts.put(self._db, Fact.LAST_ID, last_id)
        thumbnails.add(self._db, pictures)
        streams.count_stored(self._db, self._stream, frames)

    def save(self) -> None:
        if not self._is_saved:
            self._block.save(self._db)
            self._is_saved = True

    def close_block(self, next_generation: int | None = None) -> None:
        """The frames that follow start a new block, with the codes of another generation if one is given."""
        self.save()
        generation = self._block.generation if next_generation is None else next_generation
        self._block = OpenBlock(self._stream, generation, self.next_frame)
        self._moment = None

    def _extend_run(self, milliseconds: int) -> bool:
        """Adds a frame to the last run, unless its frames would no longer be evenly spaced."""
        block = self._block
        steps, duration = block.lengths[-1], milliseconds - block.milliseconds[-1]
        least, most = self._periods
        if not least <= duration / steps <= most:
            return False
        slack = TIME_TOLERANCE_MILLISECONDS
        self._periods = max(least, (duration - slack) / steps), min(most, (duration + slack) / steps)
        block.lengths[-1] += 1
        block.durations[-1] = duration
        return True

    def _begins_moment(self, frame: Frame, features: np.ndarray) -> bool:
        first = self._moment
        if first is None or frame.is_photo or frame.source != first.frame.source:
            return True
        if not 0 <= frame.time - first.frame.time < MAX_MOMENT_SECONDS:
            return True
        is_young = self.next_frame - first.number < MIN_MOMENT_FRAMES
        return bool(features @ first.features < (CUT_COSINE if is_young else SAME_MOMENT_COSINE))

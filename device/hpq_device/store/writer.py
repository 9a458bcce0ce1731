"""Appends one stream's frames to the archive."""

import numpy as np

from hpq_device.capture.frame import Frame
from hpq_device.store.blocks import MAX_RUNS, Block
from hpq_device.store.database import Connection, add_to_fact, fact, set_fact
from hpq_edge.bundle import Manifest
from hpq_edge.images import to_jpeg
from hpq_edge.sketches import signature

ALIKE = 0.92  # cosine to the moment's first frame
CUT = 0.6  # a change this large ends even the shortest moment
MIN_MOMENT_FRAMES = 4  # spreads a moment's 18 bytes
MAX_MOMENT_SECONDS = 60
THUMBNAIL_QUALITY = 80


class ArchiveWriter:
    def __init__(
        self, db: Connection, stream: str, next_frame: int, manifest: Manifest, thumbnails: bool = True
    ) -> None:
        self.thumbnails = thumbnails
        self.db, self.stream, self.next_frame, self.manifest = db, stream, next_frame, manifest
        self._unsaved = False
        self._moment: tuple[Frame, np.ndarray, int] | None  # its first frame, with features and number
        self._open_block()

    def add(self, frames: list[Frame], codes: list[bytes], features: list[np.ndarray]) -> None:
        """`features` are unit vectors."""
        last_id, thumbnail_bytes = fact(self.db, "last_id", 0), 0
        for frame, code, direction in zip(frames, codes, features, strict=True):
            if len(self._block.ids) >= MAX_RUNS:
                self.use(self.manifest)
            block, begins = self._block, self._begins_moment(frame, direction)
            if begins:
                self._moment = (frame, direction, self.next_frame)
                block.starts.append(len(block.ids))
                block.signatures.append(signature(direction))
                block.sources.append(frame.source)
                if self.thumbnails:
                    thumbnail = to_jpeg(frame.pixels, THUMBNAIL_QUALITY)
                    self.db.execute("INSERT INTO thumbnails VALUES (?, ?)", (last_id + 1, thumbnail))
                    thumbnail_bytes += len(thumbnail)
            if begins or code != block.codes[-1]:
                last_id += 1
                block.ids.append(last_id)
                block.lengths.append(0)
                block.milliseconds.append(round(frame.time * 1000))
                block.codes.append(code)
            block.lengths[-1] += 1
            self.next_frame += 1
            self._unsaved = True
        set_fact(self.db, "last_id", last_id)
        add_to_fact(self.db, "archive_bytes", thumbnail_bytes)

    def use(self, manifest: Manifest) -> None:
        """Closes the open block. The frames that follow have this generation's codes."""
        self.save()
        self.manifest = manifest
        self._open_block()

    def save(self) -> None:
        if self._unsaved:
            self._block.save(self.db, self.manifest.codewords)
            self._unsaved = False

    def _open_block(self) -> None:
        self._block = Block(self.stream, self.manifest.generation, self.next_frame)
        self._moment = None

    def _begins_moment(self, frame: Frame, direction: np.ndarray) -> bool:
        if self._moment is None or frame.still:
            return True
        first, first_direction, first_number = self._moment
        if frame.source != first.source or not 0 <= frame.time - first.time < MAX_MOMENT_SECONDS:
            return True
        return direction is not first_direction and bool(
            direction @ first_direction < (ALIKE if self.next_frame - first_number >= MIN_MOMENT_FRAMES else CUT)
        )

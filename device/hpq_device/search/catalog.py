"""Keeps the archive's segments in step with the database, within a fixed amount of memory."""

from dataclasses import dataclass

import numpy as np

from hpq_device.search.segment import Segment
from hpq_device.store import entries
from hpq_device.store.database import Connection
from hpq_device.store.entries import Space

INDEX_MEMORY_BYTES = 96_000_000  # 16 million codes; older ones are read from disk for each search
DESCRIPTOR_MEMORY_BYTES = 54_000_000  # a million moments; likewise
SEGMENT_ROWS = 8192  # the most in a segment, which bounds the pause while one is rebuilt
TAIL_ROWS = 48  # so many are read afresh at each change before they are sealed
MIN_PRESENT_SHARE = 0.5  # a segment with fewer of its rows left is built again


@dataclass(eq=False)
class Part:
    """Which rows of entries make a segment, and the segment itself while there is room for it."""

    space: Space
    row_ids: list[int]
    segment: Segment | None = None
    has_room_for_descriptors: bool = False


class Catalog:
    """The archive as segments. It serves one search at a time.

    The newest rows, the tail, are read afresh when they change. Older ones are sealed into ever larger segments, as
    in a log-structured merge tree. A row that is gone stays in its segment for a while, marked as absent.
    """

    def __init__(self) -> None:
        self._version: tuple[int, int] | None = None
        self._sealed_through = 0
        self._sealed: list[Part] = []
        self._tail: list[Part] = []

    def parts(self, db: Connection) -> list[Part]:
        """All of the archive as it is now, the newest first."""
        version = entries.version(db)
        if version != self._version:
            self._tail = [
                Part(space, row_ids[start : start + SEGMENT_ROWS])
                for space, row_ids in entries.spaces_after(db, self._sealed_through).items()
                for start in range(0, len(row_ids), SEGMENT_ROWS)
            ]
            if rows_in(self._sealed + self._tail) != version[0]:
                self._drop_absent_rows(db)
            if rows_in(self._tail) > TAIL_ROWS:
                self._seal_tail()
            self._version = version
        return self._newest_first()

    def segment(self, db: Connection, part: Part) -> Segment:
        """A segment is sped up when it is used a second time: a command that asks once would gain nothing."""
        segment = part.segment
        if segment is None:
            segment = part.segment = Segment(db, part.space, part.row_ids)
            self._share_memory()
        else:
            segment.speed_up()
            if part.has_room_for_descriptors:
                segment.descriptors.load(db)
        return segment

    def _newest_first(self) -> list[Part]:
        return (self._sealed + self._tail)[::-1]

    def _share_memory(self) -> None:
        """Newer segments come first, and those that do not fit are let go."""
        index_bytes = descriptor_bytes = 0
        for part in self._newest_first():
            if part.segment:
                index_bytes += part.segment.index.nbytes
                descriptor_bytes += part.segment.descriptors.nbytes
                part.has_room_for_descriptors = descriptor_bytes <= DESCRIPTOR_MEMORY_BYTES
                if not part.has_room_for_descriptors:
                    part.segment.descriptors.unload()
                if index_bytes > INDEX_MEMORY_BYTES:
                    part.segment = None

    def _drop_absent_rows(self, db: Connection) -> None:
        present = set(entries.ids(db))
        for part in self._sealed:
            part.row_ids = [row_id for row_id in part.row_ids if row_id in present]
            if part.segment:
                part.segment.is_present = np.isin(part.segment.headers["id"], part.row_ids)
                if part.segment.is_present.mean() < MIN_PRESENT_SHARE:
                    part.segment = None
        self._sealed = [part for part in self._sealed if part.row_ids]

    def _seal_tail(self) -> None:
        self._sealed_through = max(part.row_ids[-1] for part in self._tail)
        for part in self._tail:
            self._seal(part)
        self._tail = []

    def _seal(self, part: Part) -> None:
        """Joins parts of a like size, as a binary counter carries, so that each row is re-read only a few times."""
        for earlier in [each for each in reversed(self._sealed) if each.space == part.space]:
            size = len(part.row_ids)
            if len(earlier.row_ids) > min(2 * size, SEGMENT_ROWS - size):
                break
            self._sealed.remove(earlier)
            part = Part(part.space, earlier.row_ids + part.row_ids)
        self._sealed.append(part)


def rows_in(parts: list[Part]) -> int:
    return sum(len(part.row_ids) for part in parts)

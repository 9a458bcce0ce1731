"""Keeps the archive's segments in step with the database, within a fixed amount of memory."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from hpq_device.search.segment import Segment
from hpq_device.store import archive, facts
from hpq_device.store.database import Connection
from hpq_device.store.facts import Fact

INDEX_MEMORY_BYTES = 96_000_000  # 16 million codes; older ones are read from disk for each search
SIGNATURE_MEMORY_BYTES = 32_000_000  # 2 million moments; likewise
SEGMENT_BLOCKS = 8192  # the most in a segment, which bounds the pause while one is rebuilt
TAIL_BLOCKS = 48  # so many are read afresh at each change before they are sealed


@dataclass(eq=False)
class Entry:
    """Which blocks make a segment, and the segment itself while there is room for it."""

    generation: int
    first_ids: list[int]
    last_id: int
    segment: Segment | None = None
    has_room_for_signatures: bool = False


class Catalog:
    """The archive as segments. It serves one search at a time.

    The newest blocks, the tail, are read afresh when they change. Older ones are sealed into ever larger segments, as
    in a log-structured merge tree. A block that grows after it was sealed is found twice, and ranked once.
    """

    def __init__(self, code_bytes_of: Callable[[int], int]) -> None:
        """`code_bytes_of` gives the size of a generation's packed code."""
        self.code_bytes_of = code_bytes_of
        self.evicted_through = 0
        self._last_id = self._deletions = self._sealed_through = 0
        self._sealed: list[Entry] = []
        self._tail: list[Entry] = []

    def entries(self, db: Connection) -> list[Entry]:
        """All of the archive as it is now, the newest first."""
        now = tuple(facts.count(db, fact) for fact in (Fact.LAST_ID, Fact.EVICTED_THROUGH, Fact.ARCHIVE_VERSION))
        if now != (self._last_id, self.evicted_through, self._deletions):
            if now[2] != self._deletions:
                self._sealed, self._sealed_through = [], 0
            self._last_id, self.evicted_through, self._deletions = now
            self._sealed = [entry for entry in self._sealed if entry.last_id > self.evicted_through]
            self._read_tail(db)
        return self._newest_first()

    def segment(self, db: Connection, entry: Entry) -> Segment:
        """A segment is sped up when it is used a second time: a command that asks once would gain nothing."""
        segment = entry.segment
        if segment is None:
            segment = entry.segment = Segment(
                db, entry.generation, entry.first_ids, self.code_bytes_of(entry.generation)
            )
            self._share_memory()
        elif entry not in self._tail:
            segment.speed_up()
            if entry.has_room_for_signatures:
                segment.signatures.load(db)
        return segment

    def _newest_first(self) -> list[Entry]:
        return self._tail + self._sealed[::-1]

    def _share_memory(self) -> None:
        """Newer segments come first, and those that do not fit are let go."""
        index_bytes = signature_bytes = 0
        for entry in self._newest_first():
            if entry.segment:
                index_bytes += entry.segment.index.nbytes
                signature_bytes += entry.segment.signatures.nbytes
                entry.has_room_for_signatures = signature_bytes <= SIGNATURE_MEMORY_BYTES
                if not entry.has_room_for_signatures:
                    entry.segment.signatures.unload()
                if index_bytes > INDEX_MEMORY_BYTES:
                    entry.segment = None

    def _read_tail(self, db: Connection) -> None:
        keys = sorted(archive.keys_after(db, self._sealed_through))
        self._tail = []
        for generation, its_keys in itertools.groupby(keys, lambda key: key.generation):
            while part := list(itertools.islice(its_keys, SEGMENT_BLOCKS)):
                self._tail.append(Entry(generation, [key.first_id for key in part], max(key.last_id for key in part)))
        if len(keys) > TAIL_BLOCKS or len(self._tail) > 2:  # two are usual just after a swap of generation
            for entry in self._tail:
                self._seal(entry)
            self._tail = []
            self._sealed_through = max(key.last_id for key in keys)

    def _seal(self, entry: Entry) -> None:
        """Joins entries of a like size, as a binary counter carries, so that each block is re-read only a few times."""
        while self._sealed and self._sealed[-1].generation == entry.generation:
            size = len(entry.first_ids)
            if len(self._sealed[-1].first_ids) > min(2 * size, SEGMENT_BLOCKS - size):
                break
            entry = Entry(entry.generation, sorted({*self._sealed.pop().first_ids, *entry.first_ids}), entry.last_id)
        self._sealed.append(entry)

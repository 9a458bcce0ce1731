"""Keeps the archive's segments in step with the database, within a fixed amount of memory."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from hpq_device.search.segment import Segment
from hpq_device.store.database import Connection

MEMORY_BYTES = 96_000_000
SIGNATURE_MEMORY_BYTES = 32_000_000
SEGMENT_BLOCKS = 8192
TAIL_BLOCKS = 48


@dataclass(eq=False)
class Shelf:
    """The blocks of one segment, and the segment itself while there is room for it."""

    generation: int
    first_ids: list[int]
    last_id: int
    segment: Segment | None = None
    room_for_signatures: bool = False


class Catalog:
    """The newest blocks, the tail, are read afresh when they change. Older ones are sealed into ever larger shelves.

    A block that grows after it was sealed is found twice, and the search keeps each moment once. It serves one
    search at a time.
    """

    def __init__(self, width_of: Callable[[int], int]) -> None:
        self.width_of = width_of
        self.evicted_through = 0
        self._facts: dict[str, int] | None = None
        self._sealed: list[Shelf] = []
        self._tail: list[Shelf] = []
        self._sealed_through = 0

    def shelves(self, db: Connection) -> list[Shelf]:
        """Newest first."""
        facts = dict(db.execute("SELECT * FROM facts WHERE name IN ('last_id', 'evicted_through', 'deletions')"))
        if facts != self._facts:
            if self._facts and facts.get("deletions") != self._facts.get("deletions"):
                self._sealed, self._sealed_through = [], 0
            self._facts, self.evicted_through = facts, facts.get("evicted_through", 0)
            self._sealed = [shelf for shelf in self._sealed if shelf.last_id > self.evicted_through]
            self._read_tail(db)
        return self._tail + self._sealed[::-1]

    def segment(self, db: Connection, shelf: Shelf) -> Segment:
        """A shelf is arranged when it is used a second time: a command that asks once would gain nothing."""
        if (segment := shelf.segment) is None:
            segment = Segment(db, shelf.generation, shelf.first_ids, self.width_of(shelf.generation))
            self._hold(shelf, segment)
        elif shelf not in self._tail:
            if segment.worth_arranging:
                segment.arrange()
            if shelf.room_for_signatures:
                segment.signatures.hold(db)
        return segment

    def _hold(self, shelf: Shelf, segment: Segment) -> None:
        """Older shelves give way to it. One that still does not fit is read from disk for each search."""
        shelf.segment, total, signatures = segment, 0, 0
        for other in self._tail + self._sealed[::-1]:
            if held := other.segment:
                total, signatures = total + held.nbytes, signatures + held.signatures.nbytes
                other.room_for_signatures = signatures <= SIGNATURE_MEMORY_BYTES
                if not other.room_for_signatures:
                    held.signatures.release()
                if total > MEMORY_BYTES:
                    other.segment = None

    def _read_tail(self, db: Connection) -> None:
        query = "SELECT generation, first_id, last_id FROM blocks INDEXED BY blocks_by_last_id WHERE last_id > ?"
        rows = sorted(map(tuple, db.execute(query, (self._sealed_through,))))
        self._tail = []
        for generation, own in itertools.groupby(rows, lambda row: row[0]):
            while part := list(itertools.islice(own, SEGMENT_BLOCKS)):
                self._tail.append(Shelf(generation, [row[1] for row in part], max(row[2] for row in part)))
        if len(rows) > TAIL_BLOCKS or len(self._tail) > 2:
            for shelf in self._tail:
                self._seal(shelf)
            self._tail, self._sealed_through = [], max(row[2] for row in rows)

    def _seal(self, shelf: Shelf) -> None:
        """Joins shelves of a like size, as a binary counter carries, so that each block is re-read only a few times."""
        while self._sealed and (last := self._sealed[-1]).generation == shelf.generation:
            if len(last.first_ids) > min(2 * len(shelf.first_ids), SEGMENT_BLOCKS - len(shelf.first_ids)):
                break
            shelf = Shelf(shelf.generation, sorted({*self._sealed.pop().first_ids, *shelf.first_ids}), shelf.last_id)
        self._sealed.append(shelf)

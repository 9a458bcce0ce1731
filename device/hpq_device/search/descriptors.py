"""The descriptors of one segment's moments, from memory where there is room, and otherwise from their rows."""

import numpy as np

from hpq_device.store import entries
from hpq_device.store.database import Connection

ROWS_AT_ONCE = 32  # they stay in the CPU's cache


class Descriptors:
    """Looks descriptors up by a moment's number in its segment."""

    def __init__(self, row_ids: np.ndarray, counts: np.ndarray, descriptor_bytes: int) -> None:
        """Takes each row's id and its number of moments."""
        self.nbytes = int(counts.sum()) * descriptor_bytes
        self._width = descriptor_bytes
        self._row_ids = row_ids
        self._counts = counts
        self._first_moments = counts.cumsum() - counts
        self._in_memory: np.ndarray | None = None

    def locate(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each moment's row, as a place among the segment's, and its position in that row."""
        rows = self._first_moments.searchsorted(moments, "right") - 1
        return rows, moments - self._first_moments[rows]

    def load(self, db: Connection) -> None:
        if self._in_memory is None:
            descriptors = np.empty((self._counts.sum(), self._width), np.uint8)
            for start in range(0, len(self._counts), ROWS_AT_ONCE):
                part = self._read(db, slice(start, start + ROWS_AT_ONCE))
                first = self._first_moments[start]
                descriptors[first : first + len(part)] = part
            self._in_memory = descriptors

    def unload(self) -> None:
        self._in_memory = None

    def of(self, db: Connection, moments: np.ndarray) -> np.ndarray:
        """uint8 [moments, bytes]."""
        if self._in_memory is not None:
            return self._in_memory.take(moments, 0)
        order = moments.argsort(kind="stable")
        rows, positions = self.locate(moments[order])
        needed, first_asked, ranks = np.unique(rows, return_index=True, return_inverse=True)
        first_asked = np.append(first_asked, len(order))
        found = np.empty((len(moments), self._width), np.uint8)
        for start in range(0, len(needed), ROWS_AT_ONCE):
            batch = needed[start : start + ROWS_AT_ONCE]
            asked = slice(first_asked[start], first_asked[start + len(batch)])
            offsets = self._counts[batch].cumsum() - self._counts[batch]
            found[order[asked]] = self._read(db, batch).take(offsets[ranks[asked] - start] + positions[asked], 0)
        return found

    def _read(self, db: Connection, rows: np.ndarray | slice) -> np.ndarray:
        """A row that is gone reads as zeros, and none of its moments is asked for."""
        blobs = entries.descriptors_of(db, self._row_ids[rows].tolist())
        sizes = (self._counts[rows] * self._width).tolist()
        parts = [blob or bytes(size) for blob, size in zip(blobs, sizes, strict=True)]
        return np.frombuffer(b"".join(parts), np.uint8).reshape(-1, self._width)

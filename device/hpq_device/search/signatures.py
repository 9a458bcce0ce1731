"""The signatures of one segment's moments, from memory where there is room, and otherwise from their blocks."""

import numpy as np

from hpq_device.store import archive
from hpq_device.store.database import Connection
from hpq_edge.sketches import SIGNATURE

BLOCKS_AT_ONCE = 64  # they stay in the CPU's cache


class Signatures:
    """Looks signatures up by a moment's number in its segment."""

    def __init__(self, first_ids: np.ndarray, counts: np.ndarray) -> None:
        """Takes each block's id and its number of moments."""
        self.nbytes = int(counts.sum()) * SIGNATURE.itemsize
        self._first_ids = first_ids
        self._counts = counts
        self._first_moments = counts.cumsum() - counts
        self._in_memory: np.ndarray | None = None

    def locate(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each moment's block, as a place among the segment's, and its place in that block."""
        blocks = self._first_moments.searchsorted(moments, "right") - 1
        return blocks, moments - self._first_moments[blocks]

    def load(self, db: Connection) -> None:
        if self._in_memory is None:
            signatures = np.empty(self._counts.sum(), SIGNATURE)
            for start in range(0, len(self._counts), BLOCKS_AT_ONCE):
                part = self._read(db, slice(start, start + BLOCKS_AT_ONCE))
                first = self._first_moments[start]
                signatures[first : first + len(part)] = part
            self._in_memory = signatures

    def unload(self) -> None:
        self._in_memory = None

    def of(self, db: Connection, moments: np.ndarray) -> np.ndarray:
        if self._in_memory is not None:
            return self._in_memory.take(moments)
        order = moments.argsort(kind="stable")
        blocks, places = self.locate(moments[order])
        needed, first_asked, ranks = np.unique(blocks, return_index=True, return_inverse=True)
        first_asked = np.append(first_asked, len(order))
        found = np.empty(len(moments), SIGNATURE)
        for start in range(0, len(needed), BLOCKS_AT_ONCE):
            batch = needed[start : start + BLOCKS_AT_ONCE]
            asked = slice(first_asked[start], first_asked[start + len(batch)])
            offsets = self._counts[batch].cumsum() - self._counts[batch]
            found[order[asked]] = self._read(db, batch).take(offsets[ranks[asked] - start] + places[asked])
        return found

    def _read(self, db: Connection, blocks: np.ndarray | slice) -> np.ndarray:
        """A block may have grown since, or have been evicted, in which case none of its moments is asked for."""
        blobs = archive.signatures_of(db, self._first_ids[blocks].tolist())
        sizes = (self._counts[blocks] * SIGNATURE.itemsize).tolist()
        parts = [blob[:size] if blob else bytes(size) for blob, size in zip(blobs, sizes, strict=True)]
        return np.frombuffer(b"".join(parts), SIGNATURE)

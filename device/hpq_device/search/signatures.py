"""The signatures of one segment's moments, from memory where there is room, and otherwise from their blocks."""

import json

import numpy as np

from hpq_device.store.database import Connection
from hpq_edge.sketches import SIGNATURE

BLOCKS_AT_ONCE = 64  # they stay in the CPU's cache


def locate(firsts: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each moment's block, as a place among the blocks' `firsts`, and its number within that block."""
    places = firsts.searchsorted(moments, "right") - 1
    return places, moments - firsts[places]


class Signatures:
    def __init__(self, first_ids: np.ndarray, counts: np.ndarray) -> None:
        """Takes each block's id and its number of moments."""
        self.first_ids, self.counts, self.firsts = first_ids, counts, counts.cumsum() - counts
        self.nbytes = int(counts.sum()) * SIGNATURE.itemsize
        self._held: np.ndarray | None = None

    def hold(self, db: Connection) -> None:
        if self._held is None:
            held = np.empty(self.counts.sum(), SIGNATURE)
            for start in range(0, len(self.counts), BLOCKS_AT_ONCE):
                part = self._read(db, slice(start, start + BLOCKS_AT_ONCE))
                held[self.firsts[start] :][: len(part)] = part
            self._held = held

    def release(self) -> None:
        self._held = None

    def of(self, db: Connection, moments: np.ndarray) -> np.ndarray:
        if self._held is not None:
            return self._held.take(moments)
        order, found = moments.argsort(kind="stable"), np.empty(len(moments), SIGNATURE)
        places, within = locate(self.firsts, moments[order])
        wanted, starts, ranks = np.unique(places, return_index=True, return_inverse=True)
        starts = np.append(starts, len(order))
        for start in range(0, len(wanted), BLOCKS_AT_ONCE):
            some = wanted[start : start + BLOCKS_AT_ONCE]
            own, counts = slice(starts[start], starts[start + len(some)]), self.counts[some]
            found[order[own]] = self._read(db, some).take((counts.cumsum() - counts)[ranks[own] - start] + within[own])
        return found

    def _read(self, db: Connection, places: np.ndarray | slice) -> np.ndarray:
        """A block may have grown since, or have been evicted, in which case none of its moments is asked for."""
        query = "SELECT signatures FROM json_each(?) LEFT JOIN blocks ON first_id = value"
        rows = db.execute(query, (json.dumps(self.first_ids[places].tolist()),))
        sizes = (self.counts[places] * SIGNATURE.itemsize).tolist()
        blobs = [blob[:size] if blob else bytes(size) for (blob,), size in zip(rows, sizes, strict=True)]
        return np.frombuffer(b"".join(blobs), SIGNATURE)

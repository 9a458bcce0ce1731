"""Fetches moments' signatures, through a bounded cache of their blocks'."""

import numpy as np

from hpq_device.state.database import Connection
from hpq_edge.sketches import SIGNATURE

CACHED_BLOCKS = 2048


class Signatures:
    def __init__(self) -> None:
        self._blocks: dict[tuple[int, int], np.ndarray] = {}

    def read(self, db: Connection, first_ids: np.ndarray, last_ids: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """A block is known by both its ids, since the newest ones grow."""
        order = last_ids.argsort()
        last_ids, moments = last_ids[order], moments[order]
        starts = np.flatnonzero(np.diff(last_ids, prepend=0))
        keys = zip(first_ids[order[starts]].tolist(), last_ids[starts].tolist(), strict=True)
        bounds, parts = [*starts.tolist(), len(order)], []
        for key, start, end in zip(keys, bounds, bounds[1:], strict=False):
            if (stored := self._blocks.get(key)) is None:
                blob = db.execute("SELECT signatures FROM blocks WHERE first_id = ?", key[:1]).fetchone()[0]
                if len(self._blocks) >= CACHED_BLOCKS:
                    self._blocks = {}
                stored = self._blocks[key] = np.frombuffer(blob, SIGNATURE)
            parts.append(stored.take(moments[start:end]).tobytes())
        signatures = np.empty(len(order), SIGNATURE)
        signatures[order] = np.frombuffer(b"".join(parts), SIGNATURE)
        return signatures

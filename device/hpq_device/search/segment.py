"""Some rows of search entries that share a space, held in memory for searching."""

import operator
from collections.abc import Callable

import numpy as np

from hpq_device.search.descriptors import Descriptors
from hpq_device.search.indexes import CellIndex, CodeIndex, FlatIndex, Matches
from hpq_device.store import entries
from hpq_device.store.database import Connection
from hpq_device.store.entries import Space

_WHOLE_NUMBERS = dict.fromkeys(("id", "block", "first_frame", "last_frame"), "i8")
_HEADER_TYPES = _WHOLE_NUMBERS | {"stream": "O", "earliest": "f8", "latest": "f8"}
HEADER = np.dtype(list(_HEADER_TYPES.items()))
_header_of = operator.attrgetter(*_HEADER_TYPES)
Allowed = Callable[[np.ndarray], np.ndarray]  # from moments' numbers to whether each may be returned


class Segment:
    """An index of some rows' codes, with their headers and descriptors. Its moments are numbered through from 0."""

    def __init__(self, db: Connection, space: Space, row_ids: list[int]) -> None:
        rows = entries.index_rows(db, row_ids)
        self.space = space
        self.headers = np.array(list(map(_header_of, rows)), HEADER)
        self.is_present = np.ones(len(rows), bool)  # for each row; the catalog clears it when the row is gone
        counts = np.array([len(row.codes) // space.code_bytes for row in rows], np.int32)
        self.descriptors = Descriptors(self.headers["id"], counts, space.descriptor_bytes)
        codes = np.frombuffer(b"".join(row.codes for row in rows), np.uint8).reshape(-1, space.code_bytes)
        self.index: CodeIndex = FlatIndex(codes)

    def speed_up(self) -> None:
        """Builds an index that is quicker to search."""
        if isinstance(self.index, FlatIndex) and CellIndex.pays_for(self.index):
            self.index = CellIndex(self.index)

    def nearest(
        self, table: np.ndarray, count: int, bound: float, allowed: Allowed | None = None, allowed_share: float = 1
    ) -> Matches:
        """The `count` moments with the nearest codes within `bound`, and all that tie with the last.

        With `allowed`, it may give more. `allowed_share` is a guess at how many `allowed` lets pass.
        """
        if allowed is None:
            return self.index.nearest(table, count, bound)
        wanted = round(count / allowed_share)
        while True:
            distances, moments = self.index.nearest(table, wanted, bound)
            passes = allowed(moments)
            if len(moments) < wanted or passes.sum() >= count:
                return Matches(distances[passes], moments[passes])
            wanted = 4 * len(moments)

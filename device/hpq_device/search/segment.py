"""Some blocks of one generation, held in memory for searching."""

import operator
from collections.abc import Callable

import numpy as np

from hpq_device.search.indexes import CellIndex, CodeIndex, FlatIndex, Matches
from hpq_device.search.signatures import Signatures
from hpq_device.store import archive
from hpq_device.store.blocks import START
from hpq_device.store.database import Connection

_WHOLE_NUMBERS = dict.fromkeys(("first_id", "last_id", "first_frame", "last_frame"), "i8")
_HEADER_TYPES = _WHOLE_NUMBERS | {"stream": "O", "earliest": "f8", "latest": "f8"}
HEADER = np.dtype(list(_HEADER_TYPES.items()))
_header_of = operator.attrgetter(*_HEADER_TYPES)
Allowed = Callable[[np.ndarray], np.ndarray]  # from moments' numbers to whether each may be returned


class Segment:
    """An index of some blocks' codes, with their headers and signatures. Its moments are numbered through from 0."""

    def __init__(self, db: Connection, generation: int, first_ids: list[int], code_bytes: int) -> None:
        blocks = archive.codes_of(db, first_ids)
        self.generation = generation
        self.headers = np.array(list(map(_header_of, blocks)), HEADER)
        runs = np.array([len(block.codes) // code_bytes for block in blocks], np.int32)
        moments = np.array([len(block.starts) // START.itemsize for block in blocks], np.int32)
        self.signatures = Signatures(self.headers["first_id"], moments)

        starts_in_block = np.frombuffer(b"".join(block.starts for block in blocks), START)
        begins_moment = np.zeros(runs.sum(), bool)
        begins_moment[starts_in_block + np.repeat(runs.cumsum() - runs, moments)] = True
        codes = np.frombuffer(b"".join(block.codes for block in blocks), np.uint8).reshape(-1, code_bytes)
        self.index: CodeIndex = FlatIndex(codes, begins_moment.cumsum(dtype=np.int32) - 1)
        self._runs_a_moment = runs.sum() / max(1, moments.sum())

    def speed_up(self) -> None:
        """Builds an index that is quicker to search."""
        if isinstance(self.index, FlatIndex) and CellIndex.pays_for(self.index):
            self.index = CellIndex(self.index)

    def nearest(
        self, table: np.ndarray, count: int, bound: float, allowed: Allowed | None = None, allowed_share: float = 1
    ) -> Matches:
        """The `count` nearest moments within `bound`, and all that tie with the last.

        A moment's distance is that of its nearest code. `allowed_share` is a guess at how many `allowed` lets pass.
        """
        wanted = round(count * self._runs_a_moment / allowed_share)
        while True:
            distances, moments = self.index.nearest(table, wanted, bound)
            is_all = len(moments) < wanted
            wanted = 4 * max(wanted, len(moments))
            if allowed:
                passes = allowed(moments)
                distances, moments = distances[passes], moments[passes]
            if self._runs_a_moment > 1:
                firsts = np.sort(np.unique(moments, return_index=True)[1])
                distances, moments = distances[firsts], moments[firsts]
            if len(moments) >= count:
                end = distances.searchsorted(distances[count - 1], "right")
                return Matches(distances[:end], moments[:end])
            if is_all:
                return Matches(distances, moments)

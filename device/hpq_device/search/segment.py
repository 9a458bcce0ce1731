"""Some blocks of one generation, held in memory as an index that finds the nearest moments exactly."""

import json
import math
from collections.abc import Callable

import numpy as np

from hpq_device.search.signatures import Signatures, locate
from hpq_device.store.blocks import START
from hpq_device.store.database import Connection

_WHOLE_NUMBERS = ("first_id", "last_id", "first_frame", "last_frame")
HEADER = np.dtype([*((name, "i8") for name in _WHOLE_NUMBERS), ("stream", "O"), ("earliest", "f8"), ("latest", "f8")])
FIRST_LOOK = 1500  # codes that are scored before there is any bound to go by
CELL_BYTES = 2
Allowed = Callable[[np.ndarray], np.ndarray]  # from moments' numbers to whether each may be returned


class Segment:
    """Its moments are numbered through, block after block.

    At first a search scores every run. `arrange` makes one entry of each distinct code, and groups the entries into
    cells by their first bytes. A cell's part of the distance bounds all its codes, so most cells are never opened.
    """

    def __init__(self, db: Connection, generation: int, first_ids: list[int], width: int) -> None:
        """`width` is a packed code's bytes."""
        query = f"""SELECT codes, starts, {", ".join(HEADER.names or ())} FROM blocks
            WHERE first_id IN (SELECT value FROM json_each(?)) ORDER BY first_id"""
        rows = [tuple(row) for row in db.execute(query, (json.dumps(first_ids),))]
        self.generation, self.headers = generation, np.array([row[2:] for row in rows], HEADER)
        runs = np.array([len(row[0]) // width for row in rows], np.int32)
        moments = np.array([len(row[1]) // START.itemsize for row in rows], np.int32)
        self.signatures = Signatures(self.headers["first_id"], moments)
        begins = np.zeros(runs.sum(), bool)
        begins[np.frombuffer(b"".join(row[1] for row in rows), START) + np.repeat(runs.cumsum() - runs, moments)] = True
        self._moments = begins.cumsum(dtype=np.int32) - 1
        self._codes = np.frombuffer(b"".join(row[0] for row in rows), np.uint8).reshape(-1, width)
        self._shared_moments = bool(runs.sum() > moments.sum())  # whether any has several codes
        self._cells: np.ndarray | None = None
        self._entry_starts: np.ndarray | None = None  # into the moments; None where each entry has one

    @property
    def nbytes(self) -> int:
        return self._codes.nbytes + self._moments.nbytes + getattr(self._entry_starts, "nbytes", 0)

    @property
    def worth_arranging(self) -> bool:
        return self._cells is None and len(self._codes) > 2 * FIRST_LOOK and self._codes.shape[1] > CELL_BYTES

    def arrange(self) -> None:
        order = np.lexsort(self._codes.T[::-1])  # stable, so an entry's moments stay in order
        ordered, moments = self._codes[order], self._moments[order]
        del order
        fresh = _changes(ordered)
        kept = fresh | _changes(moments[:, None])
        ordered, self._moments, fresh = ordered[kept], moments[kept], fresh[kept]
        if fresh.sum() < 0.7 * len(fresh):  # otherwise the entries' starts would take more than they save
            ordered, self._entry_starts = ordered[fresh], np.flatnonzero(np.append(fresh, True)).astype(np.int32)
        self._cell_starts = np.flatnonzero(np.append(_changes(ordered[:, :CELL_BYTES]), True))
        self._cell_sizes = np.diff(self._cell_starts)
        self._cells = ordered[self._cell_starts[:-1], :CELL_BYTES].astype(np.intp, order="F")
        self._codes = np.ascontiguousarray(ordered[:, CELL_BYTES:])

    def nearest(
        self, table: np.ndarray, count: int, bound: float = math.inf, allowed: Allowed | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The distances and numbers of the `count` nearest moments within `bound`, and of all that tie with the last.

        `table` is a packed table whose rows have 0 as their least. A moment's distance is that of its nearest code.
        """
        if self._cells is None:
            return self._best(_scores(table, self._codes, 0), None, count, bound, allowed)
        lower = _scores(table, self._cells, 0)
        opened = max(4, FIRST_LOOK * len(lower) // len(self._codes))
        reach = bound
        while True:
            if bound == math.inf:
                reach = np.partition(lower, opened)[opened] if opened < len(lower) else math.inf
            cells = (lower <= reach).nonzero()[0]
            sizes = self._cell_sizes[cells]
            entries = _ranges(self._cell_starts[cells], sizes)
            scores = _scores(table[CELL_BYTES:], self._codes.take(entries, 0), lower[cells].repeat(sizes))
            distances, moments = self._best(scores, entries, count, bound, allowed)
            if len(distances) >= count:
                bound = distances[-1]
            if bound <= reach:
                return distances, moments
            opened, reach = 8 * opened, bound

    def locate(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each moment's block, as a place among the headers, and its number within that block."""
        return locate(self.signatures.firsts, moments)

    def _best(
        self, scores: np.ndarray, entries: np.ndarray | None, count: int, bound: float, allowed: Allowed | None
    ) -> tuple[np.ndarray, np.ndarray]:
        taken = count
        while True:  # several codes may be one moment's, or a filter may refuse them
            bar = min(bound, np.partition(scores, taken)[taken]) if taken < len(scores) else bound
            near = (scores <= bar).nonzero()[0]
            near = near[scores[near].argsort()]
            distances, places = scores[near], near if entries is None else entries[near]
            may_repeat = self._shared_moments
            if self._entry_starts is None:
                moments = self._moments[places]
            else:
                starts, ends = self._entry_starts[places], self._entry_starts[places + 1]
                if (enough := (ends - starts).cumsum().searchsorted(taken)) < len(places) - 1:
                    bar = distances[enough]  # a common code has a great many moments, and may be all that is needed
                    distances = distances[: distances.searchsorted(bar, "right")]
                    starts, ends = starts[: len(distances)], ends[: len(distances)]
                may_repeat &= len(distances) > 1
                own = self._moments[starts[0] : ends[0]] if len(starts) == 1 else None
                moments = self._moments[_ranges(starts, ends - starts)] if own is None else own
                distances = distances.repeat(ends - starts)
            if allowed:
                passes = allowed(moments)
                distances, moments = distances[passes], moments[passes]
            if may_repeat:
                first = np.sort(np.unique(moments, return_index=True)[1])
                distances, moments = distances[first], moments[first]
            if len(moments) >= count:
                end = distances.searchsorted(distances[count - 1], "right")
                return distances[:end], moments[:end]
            if bar == bound:
                return distances, moments
            taken *= 4


def _scores(table: np.ndarray, packed: np.ndarray, start: np.ndarray | float) -> np.ndarray:
    """Always summed in one order, so that equal codes tie exactly."""
    total = table[0].take(packed[:, 0]) + start
    for column in range(1, packed.shape[1]):
        total += table[column].take(packed[:, column])
    return total


def _changes(rows: np.ndarray) -> np.ndarray:
    changed = np.ones(len(rows), bool)
    changed[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in rows.T])
    return changed


def _ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """All of `range(start, start + size)` for each, joined."""
    joined = (starts - sizes.cumsum() + sizes).repeat(sizes)
    return joined + np.arange(len(joined))

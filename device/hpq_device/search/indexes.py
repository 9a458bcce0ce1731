"""Indexes that find the nearest of some packed codes exactly.

A table here is packed (see `hpq_edge.codes.pack_table`), and the least value in each of its rows is 0.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

CELL_BYTES = 2  # of a code, which with the default model are its first four codewords
FIRST_CODES = 1500  # about this many are scored before there is any bound to go by


class Matches(NamedTuple):
    """Some moments, the nearest first."""

    distances: np.ndarray
    moments: np.ndarray


class CodeIndex(Protocol):
    """A code for each moment, in the order of their numbers."""

    nbytes: int

    def nearest(self, table: np.ndarray, count: int, bound: float) -> Matches:
        """The `count` nearest codes within `bound`, and all that tie with the last of them."""


class FlatIndex:
    """Scores every code. It costs nothing to build."""

    def __init__(self, codes: np.ndarray) -> None:
        self.codes = codes
        self.nbytes = codes.nbytes

    def nearest(self, table: np.ndarray, count: int, bound: float) -> Matches:
        distances = _distances(table, self.codes, 0)
        places = _nearest_places(distances, count, bound)
        return Matches(distances[places], places)


class CellIndex:
    """An inverted file: the codes are grouped into cells by their first bytes.

    Those bytes' part of the distance is a lower bound for the whole cell, so most cells are never opened.
    """

    def __init__(self, flat: FlatIndex) -> None:
        keys = np.ascontiguousarray(flat.codes[:, :CELL_BYTES]).view(f"<u{CELL_BYTES}").ravel()
        order = keys.argsort(kind="stable")
        self._rests = flat.codes[order, CELL_BYTES:]
        self._moments = order.astype(np.int32)
        sizes = np.bincount(keys)
        self._sizes = sizes[sizes > 0]
        self._starts = self._sizes.cumsum() - self._sizes
        self._cells = flat.codes[order[self._starts], :CELL_BYTES].astype(np.intp, order="F")
        self.nbytes = self._rests.nbytes + self._moments.nbytes

    @staticmethod
    def pays_for(flat: FlatIndex) -> bool:
        return len(flat.codes) > 2 * FIRST_CODES and flat.codes.shape[1] > CELL_BYTES

    def nearest(self, table: np.ndarray, count: int, bound: float) -> Matches:
        lower_bounds = _distances(table, self._cells, 0)
        reach = min(bound, self._reach_for(lower_bounds, max(count, FIRST_CODES)))
        matches = self._nearest_within(table, lower_bounds, reach, count, bound)
        needed = matches.distances[-1] if len(matches.distances) >= count else bound
        if needed > reach:  # a cell that was not opened could hold a nearer code
            matches = self._nearest_within(table, lower_bounds, needed, count, needed)
        return matches

    def _reach_for(self, lower_bounds: np.ndarray, codes: int) -> float:
        """The lower bound up to which the cells hold that many codes."""
        usual_cells = 2 * codes * len(self._sizes) // len(self._moments) + 1
        for most in (usual_cells, 16 * usual_cells, len(self._sizes)):
            cells = _nearest_places(lower_bounds, most, math.inf)
            enough = self._sizes[cells].cumsum().searchsorted(codes)
            if enough < len(cells):
                return lower_bounds[cells[enough]]
        return math.inf

    def _nearest_within(
        self, table: np.ndarray, lower_bounds: np.ndarray, reach: float, count: int, bound: float
    ) -> Matches:
        """The nearest codes in the cells whose lower bound is within `reach`."""
        cells = np.flatnonzero(lower_bounds <= reach)
        sizes = self._sizes[cells]
        members = np.arange(sizes.sum()) + (self._starts[cells] - (sizes.cumsum() - sizes)).repeat(sizes)
        distances = _distances(table[CELL_BYTES:], self._rests.take(members, 0), lower_bounds[cells].repeat(sizes))
        places = _nearest_places(distances, count, bound)
        return Matches(distances[places], self._moments[members[places]])


def _distances(table: np.ndarray, codes: np.ndarray, start: np.ndarray | float) -> np.ndarray:
    """Always summed in one order, so that equal codes tie exactly."""
    total = table[0].take(codes[:, 0]) + start
    for column in range(1, codes.shape[1]):
        total += table[column].take(codes[:, column])
    return total


def _nearest_places(distances: np.ndarray, count: int, bound: float) -> np.ndarray:
    """Where the `count` least distances within `bound` are, with their ties, the least first."""
    if count < len(distances):
        bound = min(bound, np.partition(distances, count - 1)[count - 1])
    places = np.flatnonzero(distances <= bound)
    return places[distances[places].argsort(kind="stable")]

"""Gathers a query's candidates by their codes, segment after segment, and orders them by their similarity."""

import math
from typing import NamedTuple

import numpy as np

from hpq_device.search import similarity
from hpq_device.search.indexes import Matches
from hpq_device.search.queries import Query
from hpq_device.search.segment import Allowed, Segment
from hpq_device.store.blocks import MAX_RUNS
from hpq_device.store.database import Connection
from hpq_edge import codes, descriptors

CODE_WEIGHT = 0.1  # the code's share in a likeness; the descriptor has the rest
# Codes choose this many candidates in all, or more if many hits are wanted. Those that tie with the last count too.
MIN_CANDIDATES, CANDIDATES_PER_HIT = 512, 8
# A blurred copy of a picture can get a far code. Up to this many rows of entries, a wider net for it costs little.
SMALL_ARCHIVE_ROWS, SMALL_ARCHIVE_FACTOR = 256, 8


class Ranked(NamedTuple):
    """A moment that was found. In their own order, the better one is the greater, and among equals the newer."""

    similarity: float  # not yet held within 0 and 1
    block: int  # its first id
    position: int  # in its row of entries
    row: int


def candidate_count(k: int, generations: int, rows: int) -> int:
    """How many candidates each generation brings to a search for k hits, in an archive of so many rows of entries."""
    least = MIN_CANDIDATES * (SMALL_ARCHIVE_FACTOR if rows <= SMALL_ARCHIVE_ROWS else 1)
    return max(2 * k, max(least, CANDIDATES_PER_HIT * k) // max(1, generations))


class Candidates:
    """The moments whose codes are nearest to one query, among the segments that it has been shown."""

    def __init__(self, query: Query, count: int) -> None:
        self.query = query
        self._count = count
        table = query.table.astype(np.float32)
        table -= table.min(1, keepdims=True)
        self._table = codes.pack_table(table)
        self._random_distance = float(table.mean(1).sum())  # to a random code
        self._bound = math.inf
        self._found: list[tuple[Segment, Matches]] = []

    def gather(self, segment: Segment, allowed: Allowed | None = None, allowed_share: float = 1) -> None:
        self._found.append((segment, segment.nearest(self._table, self._count, self._bound, allowed, allowed_share)))
        distances = np.concatenate([matches.distances[: self._count] for _, matches in self._found])
        if len(distances) >= self._count:
            self._bound = np.partition(distances, self._count - 1)[self._count - 1]

    def best(self, db: Connection, k: int) -> list[Ranked]:
        """The k most similar of each segment's candidates."""
        ranked = []
        for segment, (distances, moments) in self._found:
            count = distances.searchsorted(self._bound, "right")
            if not count:
                continue
            distances, moments = distances[:count], moments[:count]
            stored = segment.descriptors.of(db, moments)
            likeness = descriptors.cosines(self.query.vector, stored)
            if self._random_distance:  # a query with no table has only its vector to go by
                likeness += CODE_WEIGHT * (1 - distances / self._random_distance - likeness)
            similarities = similarity.similarities(likeness, self.query.spectrum, descriptors.hashes(stored))
            ranked += _most_similar(segment, moments, similarities, k)
        return ranked


def _most_similar(segment: Segment, moments: np.ndarray, similarities: np.ndarray, k: int) -> list[Ranked]:
    if len(moments) > k:
        is_near = similarities >= np.partition(similarities, -k)[-k]
        moments, similarities = moments[is_near], similarities[is_near]
    rows, positions = segment.descriptors.locate(moments)
    blocks = segment.headers["block"][rows]
    best = np.lexsort((blocks * MAX_RUNS + positions, similarities))[-k:]
    columns = similarities[best], blocks[best], positions[best], segment.headers["id"][rows[best]]
    return list(map(Ranked, *(column.tolist() for column in columns)))

"""Gathers a search's nearest moments from segment after segment, and puts them in order."""

import math
from typing import NamedTuple

import numpy as np

from hpq_device.search import calibration
from hpq_device.search.queries import Query
from hpq_device.search.segment import Allowed, Segment
from hpq_device.store.blocks import MAX_RUNS
from hpq_device.store.database import Connection
from hpq_edge import codes, sketches

MANY_TIES = 256  # more than this are thinned by their signatures at once, since a fixed camera has thousands


class Ranked(NamedTuple):
    """A moment that was found."""

    block: int  # its first id
    place: int  # among that block's moments
    distance: float


class _Candidates(NamedTuple):
    """Some moments, with an entry in each array."""

    query_numbers: np.ndarray  # of the query that found it
    distances: np.ndarray
    keys: np.ndarray  # its block's first id and its place in that, as one number that grows with time
    signature_bytes: np.ndarray


class Ranking:
    """One search. Within a query the codes' distances decide, and signatures order equal codes."""

    def __init__(self, queries: list[Query], k: int) -> None:
        self._k = k
        self._is_estimate = np.array([query.is_estimate for query in queries])
        self._sketches = np.array([query.sketch for query in queries])
        self._tables, self._offsets, self._spreads = _prepared([query.table for query in queries])
        is_plain = len(queries) == 1 and not queries[0].is_estimate
        self._count = k if is_plain else max(k, calibration.BEST_MATCHES)  # for each query
        self._bounds = [math.inf] * len(queries)
        self._candidates: list[_Candidates] = []

    def consider(
        self,
        db: Connection,
        query_number: int,
        segment: Segment,
        allowed: Allowed | None = None,
        allowed_share: float = 1,
    ) -> None:
        """Searches a segment with one of the queries."""
        count = self._count
        distances, moments = segment.nearest(
            self._tables[query_number], count, self._bounds[query_number], allowed, allowed_share
        )
        if not len(moments):
            return
        if len(moments) >= count:
            self._bounds[query_number] = distances[-1]
        signatures = segment.signatures.of(db, moments)
        if len(moments) > count + MANY_TIES:
            apart = sketches.signature_distances(
                self._sketches[query_number, None], np.zeros(len(moments), int), signatures
            )
            apart[distances < distances[-1]] = -math.inf  # those that do not tie for the last place stay
            kept = np.flatnonzero(apart <= np.partition(apart, count)[count])
            distances, moments, signatures = distances[kept], moments[kept], signatures[kept]
        blocks, places = segment.signatures.locate(moments)
        keys = segment.headers["first_id"][blocks] * MAX_RUNS + places
        self._candidates.append(
            _Candidates(np.full(len(keys), query_number), distances, keys, signatures.view(np.uint8))
        )

    def best(self) -> list[Ranked]:
        if not self._candidates:
            return []
        query_numbers, distances, keys, signature_bytes = map(np.concatenate, zip(*self._candidates, strict=True))
        apart = sketches.signature_distances(self._sketches, query_numbers, signature_bytes.view(sketches.SIGNATURE))
        signature_weights = np.where(self._is_estimate, self._spreads / calibration.CODE_WEIGHT, 0)
        distances = distances + apart * signature_weights[query_numbers]

        # By query, then distance, then signature; the newer moment leads where all are equal.
        order = np.lexsort((-keys, apart, distances, query_numbers))
        order = order[np.sort(np.unique(keys[order], return_index=True)[1])]  # each moment once
        rank_in_query = np.arange(len(order)) - query_numbers[order].searchsorted(query_numbers[order])
        order = order[rank_in_query < self._count]
        query_numbers, distances = query_numbers[order], distances[order]

        if query_numbers[0] == query_numbers[-1]:
            distances = distances + self._offsets[query_numbers[0]]
        else:
            sizes = np.unique(query_numbers, return_counts=True)[1]
            distances = calibration.calibrated(distances / self._spreads[query_numbers], apart[order], sizes)
        best = distances.argsort(kind="stable")[: self._k]
        blocks, places = np.divmod(keys[order[best]], MAX_RUNS)
        return list(map(Ranked, blocks.tolist(), places.tolist(), distances[best].tolist()))


def _prepared(tables: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The packed tables less their least distances, those distances, and how far beyond them a random code lies."""
    packed, offsets, spreads = [], [], []
    for table in tables:
        table = table.astype(np.float32)
        least = table.min(1, keepdims=True)
        table -= least
        packed.append(codes.pack_table(table))
        offsets.append(least.sum())
        spreads.append(table.sum() / table.shape[1] + 1e-9)
    return packed, np.array(offsets, float), np.array(spreads, float)

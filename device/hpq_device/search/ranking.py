"""Gathers one query's nearest moments from segment after segment, and puts them in order."""

import math
from typing import Any

import numpy as np

from hpq_device.models.look import Probe
from hpq_device.search import calibration
from hpq_device.search.segment import Allowed, Segment
from hpq_device.store.blocks import MAX_RUNS
from hpq_device.store.database import Connection
from hpq_edge import codes, sketches

MANY_TIES = 256


class Ranking:
    """A moment's owner is its generation's place among the probes."""

    def __init__(self, probes: dict[int, Probe], k: int) -> None:
        self.k, self._numbers = k, list(probes)
        self._bridged = np.array([probe.bridged for probe in probes.values()])
        self._sketches = np.array([probe.sketch for probe in probes.values()])
        self._tables, self._offsets, self._spreads = _prepared([probe.table for probe in probes.values()])
        self._count = k if len(probes) == 1 and not self._bridged[0] else max(k, calibration.WITNESSES)
        self._bounds = [math.inf] * len(probes)
        self._found: list[tuple[np.ndarray, ...]] = []

    def consider(self, db: Connection, segment: Segment, allowed: Allowed | None) -> None:
        owner = self._numbers.index(segment.generation)
        distances, moments = segment.nearest(self._tables[owner], self._count, self._bounds[owner], allowed)
        if not len(moments):
            return
        if len(moments) >= self._count:
            self._bounds[owner] = distances[-1]
        owners, signatures = np.full(len(moments), owner), segment.signatures.of(db, moments)
        if len(moments) > self._count + MANY_TIES:  # a fixed camera gives one code to thousands of moments
            unlikeness = sketches.unlikeness(self._sketches[owner, None], 0 * owners, signatures)
            unlikeness[distances < distances[-1]] = -math.inf
            kept = (unlikeness <= np.partition(unlikeness, self._count)[self._count]).nonzero()[0]
            owners, distances, moments, signatures = owners[kept], distances[kept], moments[kept], signatures[kept]
        places, within = segment.locate(moments)
        keys = segment.headers["first_id"][places] * MAX_RUNS + within
        self._found.append((owners, distances, keys, signatures.view(np.uint8)))

    def best(self) -> tuple[list[int], list[int], list[float]]:
        """The blocks, the numbers within those and the distances of the nearest moments."""
        if not self._found:
            return [], [], []
        owners, distances, keys, signatures = map(np.concatenate, zip(*self._found, strict=True))
        unlikeness = sketches.unlikeness(self._sketches, owners, signatures.view(sketches.SIGNATURE))
        if self._bridged.any():  # such a table is only an estimate, so the signatures have a say in the order
            distances = distances + unlikeness * (self._bridged * self._spreads / calibration.CODE_WEIGHT)[owners]
        # Signatures order equal codes, and the newer moment leads where they are equal too.
        order = np.lexsort((-keys, unlikeness, distances, owners))
        order = order[np.sort(np.unique(keys[order], return_index=True)[1])]
        order = order[np.arange(len(order)) - owners[order].searchsorted(owners[order]) < self._count]
        owners, distances = owners[order], distances[order]
        if owners[0] == owners[-1]:
            ranked, distances = np.arange(len(order))[: self.k], distances + self._offsets[owners[0]]
        else:
            sizes = np.unique(owners, return_counts=True)[1]
            distances = calibration.calibrated(distances / self._spreads[owners], unlikeness[order], sizes)
            ranked = distances.argsort(kind="stable")[: self.k]
        first_ids, within = np.divmod(keys[order[ranked]], MAX_RUNS)
        return first_ids.tolist(), within.tolist(), distances[ranked].tolist()


def _prepared(tables: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The packed tables less their least distances, those distances, and how far beyond them a random code lies."""
    packed: list[Any] = [None] * len(tables)
    offsets, spreads = np.zeros((2, len(tables)))
    for shape in {table.shape for table in tables}:
        alike = [index for index, table in enumerate(tables) if table.shape == shape]
        stack = np.array([tables[index] for index in alike], np.float32)
        least = stack.min(2, keepdims=True)
        stack -= least
        offsets[alike], spreads[alike] = least.sum((1, 2)), stack.sum((1, 2)) / shape[1] + 1e-9
        for index, table in zip(alike, codes.pack_table(stack), strict=True):
            packed[index] = table
    return packed, offsets, spreads

"""Finds the moments nearest to a query, exactly, scoring each generation's codes with its own table."""

import math
import threading
from collections import defaultdict
from typing import Any

import numpy as np

from hpq_device.archive import blocks
from hpq_device.archive.reader import ArchiveReader
from hpq_device.generations.models import Models, Probe
from hpq_device.search import calibration
from hpq_device.search.catalog import Catalog
from hpq_device.search.filters import Filters, Sieve
from hpq_device.search.segment import Segment
from hpq_device.search.signatures import Signatures
from hpq_device.state.database import Connection, snapshot
from hpq_edge import codes, sketches
from hpq_edge.errors import UserError
from hpq_edge.images import read_image

MAX_HITS = 10_000
FEW_BLOCKS = 64  # a filter that leaves no more has these read afresh, and the rest of their segment is passed over
Hit = dict[str, Any]


class Searcher(ArchiveReader):
    def __init__(self, models: Models) -> None:
        super().__init__(models)
        self.catalog = Catalog(lambda number: codes.packed_width(*self._shape(number)))
        self.signatures = Signatures()
        self._one_at_a_time = threading.Lock()  # so the catalog is never newer than a snapshot

    def query_size(self) -> int:
        return self.models.largest_size(self._generations()) or self.models.manifest(self.models.number(None)).size[0]

    def by_image(self, pixels: np.ndarray, k: int, filters: Filters) -> list[Hit]:
        return self.by_probes(self.models.probes(pixels, self._generations()), k, filters)

    def by_id(self, run_id: int, k: int, filters: Filters) -> list[Hit]:
        """Its own generation is asked with the stored code, and the others with the thumbnail if that is still kept."""
        place = self.find(run_id)
        own, thumbnail = self.models.manifest(place.block["generation"]), self.thumbnail(place)
        others = self._generations() - {own.generation}
        probes = self.models.probes(read_image(thumbnail, own.size[0]).pixels, others) if thumbnail else {}
        code = blocks.codes_of(place.block, own)[place.run].tolist()
        signature = np.frombuffer(place.block["signatures"], sketches.SIGNATURE)[place.moment, None]
        table = codes.table_of_code(code, **self.models.codebooks(own.generation))
        return self.by_probes({**probes, own.generation: Probe(table, sketches.signs(signature)[0])}, k, filters)

    def by_probes(self, probes: dict[int, Probe], k: int, filters: Filters) -> list[Hit]:
        if not 1 <= k <= MAX_HITS:
            raise UserError(f"k cannot be {k}; ask for 1 to {MAX_HITS:,} moments.")
        with self._one_at_a_time, snapshot(self.state.db) as db:
            return self._search(db, probes, k, filters)

    def _generations(self) -> set[int]:
        with self._one_at_a_time, snapshot(self.state.db) as db:
            return {shelf.generation for shelf in self.catalog.shelves(db)}

    def _search(self, db: Connection, probes: dict[int, Probe], k: int, filters: Filters) -> list[Hit]:
        numbers = list(probes)
        bridged = np.array([probe.bridged for probe in probes.values()])
        count = k if len(numbers) == 1 and not bridged[0] else max(k, calibration.WITNESSES)
        tables, offsets, spreads = _prepared([probes[number].table for number in numbers])
        bounds, parts = [math.inf] * len(numbers), []
        for shelf in self.catalog.shelves(db):
            if shelf.generation in probes:
                owner = numbers.index(shelf.generation)
                segment, sieve = self._sifted(db, self.catalog.segment(db, shelf), filters)
                distances, moments = segment.nearest(tables[owner], count, bounds[owner], sieve)
                if len(distances):
                    bounds[owner] = distances[-1] if len(distances) >= count else bounds[owner]
                    places, within = segment.locate(moments)
                    headers = segment.headers
                    parts.append((owner, distances, headers["first_id"][places], headers["last_id"][places], within))
        if not parts:
            return []
        owners = np.repeat([part[0] for part in parts], [len(part[1]) for part in parts])
        distances, first_ids, last_ids, within = (
            np.concatenate(column) for column in list(zip(*parts, strict=True))[1:]
        )
        signatures = self.signatures.read(db, first_ids, last_ids, within)
        unlikeness = sketches.unlikeness(np.array([probe.sketch for probe in probes.values()]), owners, signatures)

        if bridged.any():  # such a table is only an estimate, so the signatures have a say in the order
            distances = distances + unlikeness * (bridged * spreads / calibration.CODE_WEIGHT)[owners]
        # Signatures order equal codes, and the newer moment leads where they are equal too.
        keys = first_ids * blocks.MAX_RUNS + within
        order = np.lexsort((-keys, unlikeness, distances, owners))
        order = order[np.sort(np.unique(keys[order], return_index=True)[1])]
        order = order[np.arange(len(order)) - owners[order].searchsorted(owners[order]) < count]
        owners, distances, unlikeness = owners[order], distances[order], unlikeness[order]
        if owners[0] == owners[-1]:
            best, distances = order[:k], distances[:k] + offsets[owners[0]]
        else:
            sizes = np.unique(owners, return_counts=True)[1]
            distances = calibration.calibrated(distances / spreads[owners], unlikeness, sizes)
            ranked = distances.argsort(kind="stable")[:k]
            best, distances = order[ranked], distances[ranked]
        return _described(db, first_ids[best].tolist(), within[best].tolist(), distances.tolist())

    def _sifted(self, db: Connection, segment: Segment, filters: Filters) -> tuple[Segment, Sieve | None]:
        evicted = self.catalog.evicted_through
        if filters == _NO_FILTERS and not (evicted and evicted >= segment.headers["last_id"].min(initial=evicted)):
            return segment, None
        sieve = Sieve(db, filters, segment, evicted)
        if sieve.some.sum() <= min(FEW_BLOCKS, len(sieve.some) // 4):
            left, generation = segment.headers["first_id"][sieve.some].tolist(), segment.generation
            segment = Segment(db, generation, left, self.catalog.width_of(generation))
            sieve = Sieve(db, filters, segment, evicted)
        return segment, sieve

    def _shape(self, number: int) -> tuple[int, int]:
        manifest = self.models.manifest(number)
        return manifest.codebooks, manifest.codewords


_NO_FILTERS = Filters()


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


def _described(db: Connection, first_ids: list[int], moments: list[int], distances: list[float]) -> list[Hit]:
    wanted = defaultdict(list)
    for first_id, moment in zip(first_ids, moments, strict=True):
        wanted[first_id].append(moment)
    found = {}
    for first_id, numbers in wanted.items():
        query = "SELECT stream, generation, starts, details FROM blocks WHERE first_id = ?"
        row = db.execute(query, (first_id,)).fetchone()
        details = blocks.details_of(row["details"])
        bounds = np.append(blocks.starts_of(row), len(details.ids))
        spans = blocks.spans(row, bounds[numbers], bounds[1:][numbers])
        found[first_id] = iter([{**span, "source": details.sources[n]} for span, n in zip(spans, numbers, strict=True)])
    return [
        {**next(found[first_id]), "distance": distance} for first_id, distance in zip(first_ids, distances, strict=True)
    ]

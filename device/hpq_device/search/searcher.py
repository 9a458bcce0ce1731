"""Finds the moments nearest to a query, exactly, scoring each generation's codes with its own table."""

import threading
from collections import defaultdict
from typing import Any

import numpy as np

from hpq_device.models.cache import Models
from hpq_device.models.look import Probe, probes_of
from hpq_device.search.catalog import Catalog
from hpq_device.search.filters import Filters, Sieve
from hpq_device.search.ranking import Ranking
from hpq_device.search.segment import Segment
from hpq_device.store import blocks
from hpq_device.store.archive import ArchiveReader
from hpq_device.store.database import Connection, snapshot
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
        self._one_at_a_time = threading.Lock()  # so the catalog is never newer than a snapshot

    def query_size(self) -> int:
        return self.models.largest_size(self._generations()) or self.models.manifest(self.models.number(None)).size[0]

    def by_image(self, pixels: np.ndarray, k: int, filters: Filters) -> list[Hit]:
        return self.by_probes(probes_of(self.models, pixels, self._generations()), k, filters)

    def by_id(self, run_id: int, k: int, filters: Filters) -> list[Hit]:
        """Its own generation is asked with the stored code, and the others with the thumbnail if that is still kept."""
        place = self.find(run_id)
        own, thumbnail = self.models.manifest(place.block["generation"]), self.thumbnail(place)
        others = self._generations() - {own.generation}
        probes = probes_of(self.models, read_image(thumbnail, own.size[0]).pixels, others) if thumbnail else {}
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
        ranking = Ranking(probes, k)
        for shelf in self.catalog.shelves(db):
            if shelf.generation in probes:
                ranking.consider(db, *self._sifted(db, self.catalog.segment(db, shelf), filters))
        return _described(db, *ranking.best())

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


def _described(db: Connection, first_ids: list[int], moments: list[int], distances: list[float]) -> list[Hit]:
    wanted = defaultdict(list)
    for first_id, moment in zip(first_ids, moments, strict=True):
        wanted[first_id].append(moment)
    found = {}
    for first_id, numbers in wanted.items():
        query = "SELECT stream, generation, starts, details FROM blocks WHERE first_id = ?"
        row = db.execute(query, (first_id,)).fetchone()
        sources = blocks.details_of(row["details"]).sources
        spans = zip(blocks.moment_spans(row, numbers), numbers, strict=True)
        found[first_id] = iter([{**span, "source": sources[number]} for span, number in spans])
    return [
        {**next(found[first_id]), "distance": distance} for first_id, distance in zip(first_ids, distances, strict=True)
    ]

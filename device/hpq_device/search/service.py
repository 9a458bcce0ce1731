"""The one search behind the command, HTTP and Python."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from hpq_device.models.cache import Models
from hpq_device.records import Hit, Selection
from hpq_device.search import queries
from hpq_device.search.catalog import Catalog
from hpq_device.search.crops import Crop, crops_for
from hpq_device.search.filters import SegmentFilter
from hpq_device.search.queries import Query
from hpq_device.search.ranking import Ranked, Ranking
from hpq_device.search.segment import Segment
from hpq_device.store import archive, blocks, streams
from hpq_device.store.database import Connection, snapshot
from hpq_edge import codes
from hpq_edge.errors import UserError
from hpq_edge.regions import Region

MAX_HITS = 10_000
FEW_BLOCKS = 64  # a selection that leaves no more has these read afresh, and the rest of their segment is passed over
EVERYTHING = Selection()


class SearchService:
    """Finds the moments nearest to a query, exactly, scoring each generation's codes with its own table.

    It keeps an index in memory between searches. Any thread may call it.
    """

    def __init__(self, models: Models) -> None:
        self._models = models
        self._state = models.state
        self._catalog = Catalog(self._code_bytes_of)
        self._one_at_a_time = threading.Lock()  # so the catalog is never newer than a snapshot

    def picture_size(self) -> int:
        """The size at which to read a query's picture."""
        return self._models.largest_size(self._generations())

    def crops(self, selection: Selection, configured: Mapping[str, Region] | None = None) -> list[Crop]:
        """The ways in which to crop a query's picture for the selected streams."""
        streams.check(self._state.db, selection)
        return crops_for(self._state.db, self._models.live_manifest().size[0], configured or {}, selection.stream)

    def by_picture(self, cropped: Sequence[tuple[Crop, np.ndarray]], k: int, selection: Selection) -> list[Hit]:
        """Takes the picture once for each of `crops`."""
        generations, (_, first) = self._generations(), cropped[0]
        if all(np.array_equal(pixels, first) for _, pixels in cropped[1:]):
            return self.by_queries(queries.of_picture(self._models, first, generations), k, selection)
        asked = [queries.of_picture(self._models, pixels, generations, crop.streams) for crop, pixels in cropped]
        return self.by_queries([query for some in asked for query in some], k, selection)

    def by_id(self, run_id: int, k: int, selection: Selection) -> list[Hit]:
        place = archive.find(self._state.db, run_id)
        return self.by_queries(queries.of_stored(self._models, place, self._generations()), k, selection)

    def by_queries(self, asked: list[Query], k: int, selection: Selection) -> list[Hit]:
        if not 1 <= k <= MAX_HITS:
            raise UserError(f"k cannot be {k}; ask for 1 to {MAX_HITS:,} moments.")
        query_numbers = defaultdict(list)
        for place, query in enumerate(asked):
            query_numbers[query.generation].append(place)
        with self._one_at_a_time, snapshot(self._state.db) as db:
            streams.check(db, selection)
            ranking = Ranking(asked, k)
            for entry in self._catalog.entries(db):
                for query_number in query_numbers[entry.generation]:
                    self._search_segment(
                        db, ranking, query_number, asked[query_number], self._catalog.segment(db, entry), selection
                    )
            return _described(db, ranking.best())

    def _search_segment(
        self, db: Connection, ranking: Ranking, query_number: int, query: Query, segment: Segment, selection: Selection
    ) -> None:
        evicted = self._catalog.evicted_through
        has_evicted_blocks = evicted and (segment.headers["last_id"] <= evicted).any()
        if selection == EVERYTHING and query.streams is None and not has_evicted_blocks:
            ranking.consider(db, query_number, segment)
            return
        allowed = SegmentFilter(db, selection, query.streams, segment, evicted)
        left = segment.headers["first_id"][allowed.any_selected].tolist()
        if not left:
            return
        if len(left) <= min(FEW_BLOCKS, len(segment.headers) // 4):
            segment = Segment(db, segment.generation, left, self._code_bytes_of(segment.generation))
            allowed = SegmentFilter(db, selection, query.streams, segment, evicted)
        ranking.consider(db, query_number, segment, allowed, len(left) / len(segment.headers))

    def _generations(self) -> set[int]:
        """Those that have codes in the archive."""
        with self._one_at_a_time, snapshot(self._state.db) as db:
            return {entry.generation for entry in self._catalog.entries(db)}

    def _code_bytes_of(self, generation: int) -> int:
        manifest = self._models.manifest(generation)
        return codes.packed_width(manifest.codebooks, manifest.codewords)


def _described(db: Connection, ranked: list[Ranked]) -> list[Hit]:
    """Opens each block once."""
    places = defaultdict(list)
    for found in ranked:
        places[found.block].append(found.place)
    fields = {}
    for block, wanted in places.items():
        for place, moment in zip(wanted, blocks.load(db, block).moments(wanted), strict=True):
            fields[block, place] = msgspec.structs.asdict(moment)
    return [Hit(**fields[found.block, found.place], distance=found.distance) for found in ranked]

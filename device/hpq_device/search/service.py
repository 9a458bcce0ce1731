"""The one search behind the command, HTTP and Python."""

import functools
import heapq
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import msgspec
import numpy as np

from hpq_device.models.cache import Models
from hpq_device.records import Hit, Selection
from hpq_device.search import queries
from hpq_device.search.catalog import Catalog, Part, rows_in
from hpq_device.search.crops import Crop, crops_for
from hpq_device.search.filters import SegmentFilter
from hpq_device.search.queries import Query
from hpq_device.search.ranking import Candidates, Ranked, candidate_count
from hpq_device.search.segment import Segment
from hpq_device.search.similarity import MATCH_SIMILARITY
from hpq_device.store import archive, blocks, entries, streams
from hpq_device.store.database import Connection, snapshot
from hpq_edge.errors import UserError
from hpq_edge.regions import Region

MAX_HITS = 10_000
FEW_ROWS = 64  # a selection that leaves no more has these read afresh, and the rest of their segment is passed over
EVERYTHING = Selection()


class SearchService:
    """Finds the moments most similar to a query. Each entry is scored by the generation that made it.

    It keeps an index in memory between searches. Any thread may call it.
    """

    def __init__(self, models: Models) -> None:
        self._models = models
        self._state = models.state
        self._catalog = Catalog()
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
        first = cropped[0][1]
        if all(np.array_equal(pixels, first) for _, pixels in cropped[1:]):
            cropped = [(Crop(None), first)]

        def queries_for(generations: set[int]) -> list[Query]:
            asked = [queries.of_picture(self._models, pixels, generations, crop.streams) for crop, pixels in cropped]
            return [query for some in asked for query in some]

        return self.search(queries_for, k, selection)

    def by_id(self, run_id: int, k: int, selection: Selection) -> list[Hit]:
        with snapshot(self._state.db) as db:
            place = archive.find(db, run_id)
            entry = entries.of_block(db, place.block.first_id)[place.moment]
        return self.search(functools.partial(queries.of_stored, self._models, place, entry), k, selection)

    def search(self, queries_for: Callable[[set[int]], list[Query]], k: int, selection: Selection) -> list[Hit]:
        """`queries_for` makes the queries for some generations."""
        if not 1 <= k <= MAX_HITS:
            raise UserError(f"k cannot be {k}; ask for 1 to {MAX_HITS:,} moments.")
        while True:
            generations = self._generations()
            asked = queries_for(generations)  # outside the lock, since encoding takes most of the time
            with self._one_at_a_time, snapshot(self._state.db) as db:
                streams.check(db, selection)
                parts = self._catalog.parts(db)
                # A refresh may have moved entries to a new generation meanwhile.
                if generations.issuperset(part.space.generation for part in parts):
                    return _described(db, self._rank(db, parts, asked, k, selection))

    def _rank(
        self, db: Connection, parts: list[Part], asked: list[Query], k: int, selection: Selection
    ) -> list[Ranked]:
        count = candidate_count(k, len({query.generation for query in asked}), rows_in(parts))
        ranked = []
        for query in asked:
            candidates = Candidates(query, count)
            for part in parts:
                if part.space.generation == query.generation:
                    _gather(db, candidates, self._catalog.segment(db, part), selection)
            ranked += candidates.best(db, k)
        return heapq.nlargest(k, ranked)

    def _generations(self) -> set[int]:
        """Those that have entries in the archive."""
        with self._one_at_a_time, snapshot(self._state.db) as db:
            return {part.space.generation for part in self._catalog.parts(db)}


def _gather(db: Connection, candidates: Candidates, segment: Segment, selection: Selection) -> None:
    """Takes candidates from the selected part of a segment."""
    only_streams = candidates.query.streams
    if selection == EVERYTHING and only_streams is None and segment.is_present.all():
        candidates.gather(segment)
        return
    allowed = SegmentFilter(db, selection, only_streams, segment)
    left = segment.headers["id"][allowed.any_selected].tolist()
    if not left:
        return
    if len(left) <= min(FEW_ROWS, len(segment.headers) // 4):
        segment = Segment(db, segment.space, left)
        allowed = SegmentFilter(db, selection, only_streams, segment)
    candidates.gather(segment, allowed, len(left) / len(segment.headers))


def _described(db: Connection, ranked: list[Ranked]) -> list[Hit]:
    """Opens the block of each row once."""
    by_row = defaultdict(list)
    for found in ranked:
        by_row[found.row].append(found)
    hits = {}
    for row, members in by_row.items():
        places = entries.places_of(db, row)[[found.position for found in members]].tolist()
        for found, moment in zip(members, blocks.load(db, members[0].block).moments(places), strict=True):
            hits[found] = Hit(
                **msgspec.structs.asdict(moment),
                similarity=round(min(max(found.similarity, 0), 1), 4),
                match=found.similarity >= MATCH_SIMILARITY,
                distance=round(max(1 - found.similarity, 0), 6),
            )
    return [hits[found] for found in ranked]

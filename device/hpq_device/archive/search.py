"""Finds the moments nearest to a query, exactly, scoring each generation's codes with its own head."""

import sqlite3
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpq_device.archive.blocks import START
from hpq_device.archive.reader import ArchiveReader
from hpq_device.sketches import SIGNATURE_BYTES, signature, unlikeness
from hpq_edge import codes
from hpq_edge.errors import UserError
from hpq_edge.images import read_image

MAX_HITS = 10_000
BLOCKS_AT_ONCE = 256  # bounds a search's memory, whatever the archive's size
_MATCH = np.dtype([("distance", "f8"), ("unlikeness", "f8"), ("block", "i8"), ("moment", "i8")])  # in sorting order


@dataclass(frozen=True)
class Filters:
    """A moment passes by its first frame."""

    stream: str | None = None
    scene: int | None = None
    since: float = -np.inf
    until: float = np.inf


class Probe(NamedTuple):
    """A query as one generation sees it."""

    table: np.ndarray
    signature: bytes


class Searcher(ArchiveReader):
    def by_image(self, pixels: np.ndarray, k: int, filters: Filters) -> list[dict[str, Any]]:
        return self._search(self._probes(pixels), k, filters)

    def by_id(self, run_id: int, k: int, filters: Filters) -> list[dict[str, Any]]:
        """Its own generation is asked with the stored code, and the others with the thumbnail if that is still kept."""
        block, run, moment = self.find(run_id)
        thumbnail, size = self.thumbnail(run_id), self.models.manifest(block.generation).size[0]
        probes = self._probes(read_image(thumbnail, size).pixels) if thumbnail else {}
        table = codes.table_of_code(list(block.codes[run]), **self.models.codebooks(block.generation))
        return self._search({**probes, block.generation: Probe(table, block.signatures[moment])}, k, filters)

    def _probes(self, pixels: np.ndarray) -> dict[int, Probe]:
        query = "SELECT number FROM generations WHERE EXISTS (SELECT 1 FROM blocks WHERE generation = number)"
        seen = self.models.look(pixels, [row[0] for row in self.state.db.execute(query).fetchall()])
        return {number: Probe(table, signature(features)) for number, (table, features) in seen.items()}

    def _search(self, probes: dict[int, Probe], k: int, filters: Filters) -> list[dict[str, Any]]:
        if not 1 <= k <= MAX_HITS:
            raise UserError(f"k cannot be {k}; ask for 1 to {MAX_HITS:,} moments.")
        db = self.state.db
        with db:
            db.execute("BEGIN")  # one snapshot, while the daemon goes on writing
            found = [(self._scan(number, probe, k, filters), probe) for number, probe in probes.items()]
            matches = _ranked_together([(some, probe) for some, probe in found if len(some)])[:k]
            wanted = defaultdict(list)
            for match in matches:
                wanted[int(match["block"])].append(int(match["moment"]))
            described = {}
            for first_id, numbers in wanted.items():
                block = self.load(db.execute("SELECT * FROM blocks WHERE first_id = ?", (first_id,)).fetchone())
                described[first_id] = iter(block.moments(numbers))
        return [{**next(described[match["block"]]), "distance": float(match["distance"])} for match in matches]

    def _scan(self, generation: int, probe: Probe, k: int, filters: Filters) -> np.ndarray:
        """One generation's best k. A moment's distance is that of its nearest run; signatures order equal codes."""
        rows = self.state.db.execute(
            """SELECT * FROM blocks WHERE generation = :generation AND latest >= :since AND earliest <= :until
            AND (:stream IS NULL OR stream = :stream)
            AND (:scene IS NULL OR stream = (SELECT stream FROM scenes WHERE id = :scene))""",
            {"generation": generation, **vars(filters)},
        )
        table, best = codes.pack_table(probe.table), np.empty(0, _MATCH)
        while blocks := rows.fetchmany(BLOCKS_AT_ONCE):
            runs = np.array([len(block["codes"]) // len(table) for block in blocks])
            moments = np.array([len(block["starts"]) // START.itemsize for block in blocks])
            starts = _joined(blocks, "starts", START) + np.repeat(runs.cumsum() - runs, moments)
            distances = codes.distances(table, _joined(blocks, "codes", np.uint8).reshape(-1, len(table)))
            distances = np.minimum.reduceat(distances, starts)
            if filters != Filters(filters.stream):
                distances[~self._passing(blocks, moments, filters)] = np.inf
            bar = (
                best["distance"][-1]
                if len(best) == k
                else np.partition(distances, min(k, len(distances)) - 1)[:k].max()
            )
            near = np.flatnonzero((distances <= bar) & np.isfinite(distances))
            owners = np.searchsorted(moments.cumsum(), near, side="right")
            more = np.empty(len(near), _MATCH)
            more["distance"] = distances[near]
            signatures = _joined(blocks, "signatures", np.uint8).reshape(-1, SIGNATURE_BYTES)
            more["unlikeness"] = unlikeness(probe.signature, signatures[near])
            more["block"] = np.array([block["first_id"] for block in blocks])[owners]
            more["moment"] = near - (moments.cumsum() - moments)[owners]
            best = _sorted(np.concatenate([best, more]))[:k]
        return best

    def _passing(self, rows: list[sqlite3.Row], moments: np.ndarray, filters: Filters) -> np.ndarray:
        query = "SELECT frame, scene FROM stretches WHERE stream = ? ORDER BY frame"
        stretches = np.array(self.state.db.execute(query, (rows[0]["stream"],)).fetchall() or [(0, -1)])
        masks = []
        for row, count in zip(rows, moments, strict=True):
            mask = np.ones(count, bool)
            if filters.scene is not None or not filters.since <= row["earliest"] <= row["latest"] <= filters.until:
                block = self.load(row)
                times = np.array(block.milliseconds)[block.starts] / 1000
                mask = (times >= filters.since) & (times <= filters.until)
                if filters.scene is not None:
                    stretch = np.searchsorted(stretches[:, 0], block.frames()[block.starts], side="right") - 1
                    mask &= stretches[stretch, 1] == filters.scene
            masks.append(mask)
        return np.concatenate(masks)


def _ranked_together(found: list[tuple[np.ndarray, Probe]]) -> np.ndarray:
    """Puts every generation's distances on the scale of the one whose first hit looks most like the query.

    Each head has its own units, and one that never saw a scene gives it small distances to anything. So a match
    counts by how unlike the query its generation's first hit is, plus how far it lies behind that hit.
    """
    if not found:
        return np.empty(0, _MATCH)
    found.sort(key=lambda pair: pair[0]["unlikeness"][0])
    spreads = [max(float((probe.table.mean(1) - probe.table.min(1)).sum()), 1e-9) for _, probe in found]
    leader = found[0][0][0]
    for (matches, _), spread in zip(found[1:], spreads[1:], strict=True):
        behind = (
            (matches["distance"] - matches["distance"][0]) / spread + matches["unlikeness"][0] - leader["unlikeness"]
        )
        matches["distance"] = leader["distance"] + behind * spreads[0]
    return _sorted(np.concatenate([matches for matches, _ in found]))


def _sorted(matches: np.ndarray) -> np.ndarray:
    return matches[np.lexsort((matches["unlikeness"], matches["distance"]))]


def _joined(rows: list[sqlite3.Row], column: str, dtype: Any) -> np.ndarray:
    return np.frombuffer(b"".join([row[column] for row in rows]), dtype)

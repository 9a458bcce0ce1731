"""Reads stored codes back by id."""

import sqlite3
from typing import Any, NamedTuple

import numpy as np

from hpq_device.models.cache import Models
from hpq_device.store import blocks
from hpq_device.store.database import fact, snapshot
from hpq_edge.errors import NotFoundError


class Place(NamedTuple):
    block: sqlite3.Row
    run: int
    moment: int

    @property
    def moment_id(self) -> int:
        return int(blocks.details_of(self.block["details"]).ids[blocks.starts_of(self.block)[self.moment]])


class ArchiveReader:
    def __init__(self, models: Models) -> None:
        self.models, self.state = models, models.state

    def page(self, after: int, limit: int) -> dict[str, Any]:
        runs: list[dict[str, Any]] = []
        with snapshot(self.state.db) as db:
            start, last = after, fact(db, "last_id", 0)
            while len(runs) < limit and start < last:
                end = min(start + limit - len(runs), last)
                rows = self._overlapping(start, end)
                runs += sorted((run for row in rows for run in self._runs(row, start, end)), key=lambda run: run["id"])
                # In one step over what was evicted or deleted.
                following = db.execute("SELECT min(first_id) FROM blocks WHERE first_id > ?", (end,)).fetchone()[0]
                going_on = [blocks.details_of(row["details"]).ids for row in rows if row["last_id"] > end]
                start = min([following or last + 1, *(int(ids[ids > end][0]) for ids in going_on)]) - 1
        reached = runs[-1]["id"] if len(runs) == limit else start
        return {"codes": runs, "next": reached, "evicted": reached - after > len(runs)}

    def latest(self) -> list[dict[str, Any]]:
        newest = "SELECT (SELECT max(first_id) FROM blocks WHERE stream = name) FROM streams"
        rows = self.state.db.execute(f"SELECT * FROM blocks WHERE first_id IN ({newest})").fetchall()
        return [self._runs(row, row["last_id"] - 1, row["last_id"])[0] for row in rows]

    def find(self, run_id: int) -> Place:
        for row in self._overlapping(run_id - 1, run_id):
            for run in np.flatnonzero(blocks.details_of(row["details"]).ids == run_id).tolist():
                return Place(row, run, int(np.searchsorted(blocks.starts_of(row), run, side="right")) - 1)
        raise NotFoundError(f"Nothing is stored under the id {run_id}; take one from /v1/codes or from a search.")

    def thumbnail(self, place: Place) -> bytes | None:
        row = self.state.db.execute("SELECT image FROM thumbnails WHERE id = ?", (place.moment_id,)).fetchone()
        return row[0] if row else None

    def _runs(self, row: sqlite3.Row, after: int, through: int) -> list[dict[str, Any]]:
        first, end = np.searchsorted(blocks.details_of(row["details"]).ids, (after, through), side="right")
        runs = blocks.spans(row, slice(first, end), slice(first + 1, end + 1))
        stored = blocks.codes_of(row, self.models.manifest(row["generation"]))[first:end]
        for run, code in zip(runs, stored.tolist(), strict=True):
            run["code"] = code
        return runs

    def _overlapping(self, after: int, through: int) -> list[sqlite3.Row]:
        """Each stream's blocks are in the order of their ids, so only one of them can straddle the range's start."""
        straddling = "SELECT (SELECT max(first_id) FROM blocks WHERE stream = name AND first_id <= ?1) FROM streams"
        query = f"""SELECT * FROM blocks WHERE first_id > ?1 AND first_id <= ?2
            UNION ALL SELECT * FROM blocks WHERE first_id IN ({straddling}) AND last_id > ?1"""
        return self.state.db.execute(query, (after, through)).fetchall()

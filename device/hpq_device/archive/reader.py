"""Reads stored codes back by id."""

import bisect
import sqlite3
from typing import Any

from hpq_device.archive.blocks import Block
from hpq_device.models import Models
from hpq_device.state.database import fact
from hpq_edge.errors import NotFoundError


class ArchiveReader:
    def __init__(self, models: Models) -> None:
        self.models, self.state = models, models.state

    def load(self, row: sqlite3.Row) -> Block:
        return Block.load(row, self.models.manifest(row["generation"]))

    def page(self, after: int, limit: int) -> dict[str, Any]:
        evicted = fact(self.state.db, "evicted_through", 0)
        start = max(after, evicted)
        rows = self._overlapping(start, start + limit)
        runs = [run for row in rows for run in self.load(row).runs() if start < run["id"] <= start + limit]
        runs.sort(key=lambda run: run["id"])
        return {"codes": runs, "next": runs[-1]["id"] if runs else start, "evicted": after < evicted}

    def latest(self) -> list[dict[str, Any]]:
        newest = "SELECT (SELECT max(first_id) FROM blocks WHERE stream = name) FROM streams"
        rows = self.state.db.execute(f"SELECT * FROM blocks WHERE first_id IN ({newest})").fetchall()
        return [self.load(row).runs()[-1] for row in rows]

    def find(self, run_id: int) -> tuple[Block, int, int]:
        """The block that holds an id, and the run's and its moment's places in it."""
        for block in map(self.load, self._overlapping(run_id - 1, run_id)):
            if run_id in block.ids:
                run = block.ids.index(run_id)
                return block, run, bisect.bisect_right(block.starts, run) - 1
        raise NotFoundError(f"Nothing is stored under the id {run_id}; take one from /v1/codes or from a search.")

    def thumbnail(self, run_id: int) -> bytes | None:
        block, _, moment = self.find(run_id)
        query = "SELECT image FROM thumbnails WHERE id = ?"
        row = self.state.db.execute(query, (block.ids[block.starts[moment]],)).fetchone()
        return row[0] if row else None

    def _overlapping(self, after: int, through: int) -> list[sqlite3.Row]:
        """Each stream's blocks are in the order of their ids, so only one of them can straddle the range's start."""
        straddling = "SELECT (SELECT max(first_id) FROM blocks WHERE stream = name AND first_id <= ?1) FROM streams"
        query = f"""SELECT * FROM blocks WHERE first_id > ?1 AND first_id <= ?2
            UNION ALL SELECT * FROM blocks WHERE first_id IN ({straddling}) AND last_id > ?1"""
        return self.state.db.execute(query, (after, through)).fetchall()

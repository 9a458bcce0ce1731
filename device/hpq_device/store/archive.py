"""Reads the archive back: runs by id, the newest moments, and whole blocks."""

import heapq
import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hpq_device.records import CodePage, Item, Run, Swap
from hpq_device.store import facts
from hpq_device.store.blocks import Block
from hpq_device.store.database import Connection, snapshot
from hpq_device.store.facts import Fact
from hpq_edge.bundle import Manifest
from hpq_edge.errors import NotFoundError

Manifests = Callable[[int], Manifest]  # by a generation's number
_IN_GENERATIONS = "generation IN (SELECT value FROM json_each(?1)) AND (?2 IS NULL OR stream = ?2)"


class Place(NamedTuple):
    """Where a run is stored: its block, and its own and its moment's places in that."""

    block: Block
    run: int
    moment: int

    @property
    def moment_id(self) -> int:
        return self.block.moment_ids[self.moment]


def page(db: Connection, manifests: Manifests, after: int, limit: int) -> CodePage:
    """The runs after that id."""
    runs: list[Run] = []
    with snapshot(db):
        start, last = after, facts.count(db, Fact.LAST_ID)
        while len(runs) < limit and start < last:
            end = min(start + limit - len(runs), last)
            blocks = overlapping(db, start, end)
            found = [run for block in blocks for run in block.runs(manifests(block.generation), start, end)]
            runs += sorted(found, key=lambda run: run.id)
            following = _next_stored_id(db, blocks, end)
            start = last if following is None else following - 1  # in one step over what is gone
    reached = runs[-1].id if len(runs) == limit else start
    ids_passed = reached - after
    return CodePage(runs, next=reached, evicted=ids_passed > len(runs))


def latest_runs(db: Connection, manifests: Manifests) -> list[Run]:
    """Each stream's newest run."""
    newest = "SELECT (SELECT first_id FROM blocks WHERE stream = name ORDER BY last_frame DESC LIMIT 1) FROM streams"
    blocks = map(Block, db.execute(f"SELECT * FROM blocks WHERE first_id IN ({newest})").fetchall())
    return [block.runs(manifests(block.generation), block.last_id - 1, block.last_id)[0] for block in blocks]


def newest_moments(db: Connection, limit: int) -> list[Item]:
    """The last that were stored, newest first. What a deletion left of an old one keeps its old place."""
    placed: list[tuple[int, Item]] = []
    for row in db.execute("SELECT * FROM blocks ORDER BY last_id DESC"):
        if len(placed) == limit and row["last_id"] < placed[-1][0]:
            break
        block = Block(row)
        moments = block.moments(list(range(len(block.starts)))[-limit:])
        placed += [(block.split_from or moment.id, moment) for moment in moments]
        placed = heapq.nlargest(limit, placed, key=lambda each: (each[0], each[1].frame))
    return [moment for _, moment in placed]


def find(db: Connection, run_id: int) -> Place:
    for block in overlapping(db, run_id - 1, run_id):
        for run in np.flatnonzero(block.details.ids == run_id).tolist():
            return Place(block, run, block.moment_of(run))
    raise NotFoundError(f"Nothing is stored under the id {run_id}; take one from /v1/codes or from a search.")


def swaps(db: Connection, stream: str, limit: int) -> list[Swap]:
    """Where the newest generations began in that stream, in order."""
    first = "SELECT min(first_id) FROM blocks WHERE stream = ? AND generation = number"
    newest = f"SELECT ({first}) FROM generations ORDER BY number DESC LIMIT ?"
    query = f"SELECT first_frame, generation FROM blocks WHERE first_id IN ({newest}) ORDER BY first_frame"
    return [Swap(*row) for row in db.execute(query, (stream, limit))]


def generations_with_codes(db: Connection, stream: str | None = None) -> list[int]:
    has_codes = "SELECT 1 FROM blocks WHERE generation = number AND (?1 IS NULL OR stream = ?1)"
    return [row[0] for row in db.execute(f"SELECT number FROM generations WHERE EXISTS ({has_codes})", (stream,))]


def last_id_of(db: Connection, generation: int) -> int:
    """The newest id that this generation or an earlier one encoded, or 0."""
    query = "SELECT last_id FROM blocks WHERE generation <= ? ORDER BY generation DESC, first_id DESC LIMIT 1"
    row = db.execute(query, (generation,)).fetchone()
    return row[0] if row else 0


def code_bytes_of(db: Connection, generations: list[int], stream: str | None) -> int:
    query = f"SELECT total(length(codes)) FROM blocks WHERE {_IN_GENERATIONS}"
    return int(db.execute(query, (json.dumps(generations), stream)).fetchone()[0])


def blocks_of(db: Connection, generations: list[int], stream: str | None) -> Iterator[Block]:
    """In order of id."""
    query = f"SELECT * FROM blocks NOT INDEXED WHERE {_IN_GENERATIONS}"
    return map(Block, db.execute(query, (json.dumps(generations), stream)))


def overlapping(db: Connection, after: int, through: int) -> list[Block]:
    """The blocks whose ids reach into that range."""
    # Each stream's blocks are in the order of their ids, so only one of them can straddle the range's start.
    straddling = "SELECT (SELECT max(first_id) FROM blocks WHERE stream = name AND first_id <= ?1) FROM streams"
    query = f"""SELECT * FROM blocks WHERE first_id > ?1 AND first_id <= ?2
        UNION ALL SELECT * FROM blocks WHERE first_id IN ({straddling}) AND last_id > ?1"""
    return list(map(Block, db.execute(query, (after, through)).fetchall()))


def _next_stored_id(db: Connection, open_blocks: list[Block], after: int) -> int | None:
    """The least id past `after`, which is in one of the blocks at hand or begins a later one."""
    ids = [int(block.details.ids[block.details.ids > after][0]) for block in open_blocks if block.last_id > after]
    following = db.execute("SELECT min(first_id) FROM blocks WHERE first_id > ?", (after,)).fetchone()[0]
    return min([*ids, following] if following else ids, default=None)

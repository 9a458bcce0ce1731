"""Search entries: what each moment is found by. They are derived, and a refresh replaces them.

A row holds those of one block's entries that have one generation and one size of descriptor. A row never changes.
It is replaced by one with a new id, which is how a search index knows what to read again.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpq_device.store import facts
from hpq_device.store.database import Connection
from hpq_device.store.facts import Fact

PLACE = np.dtype("<u2")  # a moment's place among its block's moments


class Entry(NamedTuple):
    """A moment as one generation sees it. The code finds candidates, and the descriptor orders them."""

    generation: int
    packed_code: bytes
    descriptor: bytes


class Space(NamedTuple):
    """What the entries that one index can hold have in common."""

    generation: int
    code_bytes: int
    descriptor_bytes: int


class IndexRow(NamedTuple):
    """What a search index is built from: a row's codes, and enough of its block to filter most rows unopened."""

    codes: bytes
    id: int
    block: int
    first_frame: int
    last_frame: int
    stream: str
    earliest: float
    latest: float


def put(db: Connection, block: int, entries: Sequence[Entry]) -> None:
    """Stores the entries of a block's moments, in place of any that it had. Rows that would not change stay."""
    places = defaultdict(list)
    for place, entry in enumerate(entries):
        places[Space(entry.generation, len(entry.packed_code), len(entry.descriptor))].append(place)
    wanted = {
        (
            *space,
            np.array(members, PLACE).tobytes(),
            b"".join(entries[place].packed_code for place in members),
            b"".join(entries[place].descriptor for place in members),
        )
        for space, members in places.items()
    }
    columns = "generation, code_bytes, descriptor_bytes, places, codes, descriptors"
    stored = {row[1:]: row[0] for row in db.execute(f"SELECT id, {columns} FROM entries WHERE block = ?", (block,))}
    bytes_before = _bytes_of(db, block)
    db.executemany("DELETE FROM entries WHERE id = ?", [(stored[row],) for row in stored.keys() - wanted])
    insert = f"INSERT INTO entries (block, {columns}) VALUES (?, ?, ?, ?, ?, ?, ?)"
    db.executemany(insert, [(block, *row) for row in sorted(wanted - stored.keys())])
    facts.add(db, Fact.CODE_BYTES, _bytes_of(db, block) - bytes_before)


def of_block(db: Connection, block: int) -> list[Entry]:
    """An entry for each of the block's moments, in order."""
    found = {}
    for row in db.execute("SELECT * FROM entries WHERE block = ?", (block,)):
        codes = np.frombuffer(row["codes"], f"V{row['code_bytes']}").tolist()
        descriptors = np.frombuffer(row["descriptors"], f"V{row['descriptor_bytes']}").tolist()
        places = np.frombuffer(row["places"], PLACE).tolist()
        for place, code, descriptor in zip(places, codes, descriptors, strict=True):
            found[place] = Entry(row["generation"], code, descriptor)
    return [found[place] for place in range(len(found))]


def version(db: Connection) -> tuple[int, int]:
    """The number of rows and the highest id. One of them changes whenever any entry does."""
    return tuple(db.execute("SELECT (SELECT count(*) FROM entries), (SELECT max(id) FROM entries)").fetchone())


def ids(db: Connection) -> list[int]:
    return [row[0] for row in db.execute("SELECT id FROM entries INDEXED BY entries_by_block")]


def spaces_after(db: Connection, row_id: int) -> dict[Space, list[int]]:
    """The ids of the later rows, in order, by their space."""
    found = defaultdict(list)
    query = "SELECT id, generation, code_bytes, descriptor_bytes FROM entries INDEXED BY entry_spaces WHERE id > ?"
    for later_id, *space in db.execute(f"{query} ORDER BY id", (row_id,)):
        found[Space(*space)].append(later_id)
    return found


def index_rows(db: Connection, row_ids: list[int]) -> list[IndexRow]:
    query = """SELECT entries.codes, id, block, first_frame, last_frame, stream, earliest, latest
        FROM entries JOIN blocks ON first_id = block WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id"""
    return list(map(IndexRow._make, db.execute(query, (json.dumps(row_ids),))))


def places_of(db: Connection, row_id: int) -> np.ndarray:
    return np.frombuffer(db.execute("SELECT places FROM entries WHERE id = ?", (row_id,)).fetchone()[0], PLACE)


def descriptors_of(db: Connection, row_ids: list[int]) -> list[bytes | None]:
    """Each row's, or None for one that is gone."""
    query = "SELECT descriptors FROM json_each(?) AS asked LEFT JOIN entries ON entries.id = asked.value"
    return [row[0] for row in db.execute(query, (json.dumps(row_ids),))]


def _bytes_of(db: Connection, block: int) -> int:
    return int(db.execute("SELECT total(bytes) FROM entries WHERE block = ?", (block,)).fetchone()[0])

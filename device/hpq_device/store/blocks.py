"""The stored form of codes.

A run is consecutive frames with one code, and has an id. Its frames lie evenly between its two times. A moment is
consecutive runs that look alike, and takes its first run's id. A block is consecutive moments of one stream and one
generation, and is one row. Its codes are those that were issued, and never change. Search uses `entries` instead.
"""

import functools
import sqlite3
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from hpq_device.records import Item, Run
from hpq_device.store import entries, facts
from hpq_device.store.database import Connection
from hpq_device.store.entries import Entry
from hpq_device.store.facts import Fact
from hpq_edge import codes
from hpq_edge.bundle import Manifest

MAX_RUNS = 512
START = np.dtype("<u2")  # a moment's first run, as a place in its block


class _PackedDetails(msgspec.Struct, array_like=True):
    """Steps between values compress better than the values."""

    first_frame: int
    id_steps: list[int]
    lengths: list[int]
    millisecond_steps: list[int]
    sources: list[str]
    durations: list[int]


class Details(NamedTuple):
    """All of a block that a search does not need until it filters or describes a hit."""

    ids: np.ndarray
    frames: np.ndarray  # each run's first, and then the frame after the block
    milliseconds: np.ndarray  # of each run's first frame
    last_milliseconds: np.ndarray
    sources: list[str]  # one for each moment


@functools.lru_cache(256)
def _details_of(blob: bytes) -> Details:
    packed = msgspec.msgpack.decode(zlib.decompress(blob), type=_PackedDetails)
    columns = (packed.id_steps, [packed.first_frame, *packed.lengths], packed.millisecond_steps)
    ids, frames, milliseconds = (np.fromiter(steps, np.int64, len(steps)).cumsum() for steps in columns)
    durations = np.fromiter(packed.durations, np.int64, len(ids))
    return Details(ids, frames, milliseconds, milliseconds + durations, packed.sources)


class Block:
    """A stored block."""

    def __init__(self, row: sqlite3.Row) -> None:
        self.stream: str = row["stream"]
        self.generation: int = row["generation"]
        self.details = _details_of(row["details"])
        self.first_id: int = row["first_id"]
        self.last_id: int = row["last_id"]
        self.split_from: int | None = row["split_from"]
        self.packed_codes = np.frombuffer(row["codes"], np.uint8).reshape(len(self.details.ids), -1)
        self.starts = np.frombuffer(row["starts"], START).astype(np.intp)  # each moment's first run
        self.ends = np.append(self.starts[1:], len(self.details.ids))  # and the run after its last

    @property
    def moment_ids(self) -> list[int]:
        return self.details.ids[self.starts].tolist()

    def moment_of(self, run: int) -> int:
        """From a run's place in the block to its moment's."""
        return int(self.starts.searchsorted(run, "right")) - 1

    def codes(self, manifest: Manifest) -> np.ndarray:
        return codes.unpack(self.packed_codes, manifest.codebooks, manifest.codewords)

    def runs(self, manifest: Manifest, after: int, through: int) -> list[Run]:
        """Those whose ids lie in that range."""
        first, end = self.details.ids.searchsorted((after, through), side="right")
        spans = self._spans(slice(first, end), slice(first + 1, end + 1), slice(first, end))
        return [Run(*span, code) for span, code in zip(spans, self.codes(manifest)[first:end].tolist(), strict=True)]

    def moments(self, places: list[int]) -> list[Item]:
        ends = self.ends[places]
        spans = self._spans(self.starts[places], ends, ends - 1)
        return [Item(*span, self.details.sources[place], "moment") for span, place in zip(spans, places, strict=True)]

    def _spans(self, firsts: Any, ends: Any, lasts: Any) -> list[tuple[int, str, int, int, float, float, int]]:
        """The fields of a `Span` for each stretch of runs. The three arguments index the block's runs."""
        details = self.details
        columns = (
            details.ids[firsts].tolist(),
            details.frames[firsts].tolist(),
            (details.frames[ends] - 1).tolist(),
            (details.milliseconds[firsts] / 1000).tolist(),
            (details.last_milliseconds[lasts] / 1000).tolist(),
        )
        return [
            (run, self.stream, frame, last_frame, time, last_time, self.generation)
            for run, frame, last_frame, time, last_time in zip(*columns, strict=True)
        ]


@dataclass
class OpenBlock:
    """A block that is being written."""

    stream: str
    generation: int
    first_frame: int
    split_from: int | None = None  # if it is the second half of a run that a deletion split, that run's id
    # One entry for each run.
    ids: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    milliseconds: list[int] = field(default_factory=list)
    durations: list[int] = field(default_factory=list)  # milliseconds from its first frame to its last
    packed_codes: list[bytes] = field(default_factory=list)
    # One entry for each moment.
    starts: list[int] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)

    def begin_moment(self, entry: Entry, source: str) -> None:
        self.starts.append(len(self.ids))
        self.entries.append(entry)
        self.sources.append(source)

    def add_run(self, run_id: int, packed_code: bytes, milliseconds: int, length: int = 1, duration: int = 0) -> None:
        self.ids.append(run_id)
        self.packed_codes.append(packed_code)
        self.milliseconds.append(milliseconds)
        self.lengths.append(length)
        self.durations.append(duration)

    def save(self, db: Connection) -> None:
        """Inserts or replaces its row, and its moments' entries."""
        times = np.array(self.milliseconds)
        id_steps, time_steps = (np.diff(values, prepend=0).tolist() for values in (self.ids, times))
        details = _PackedDetails(self.first_frame, id_steps, self.lengths, time_steps, self.sources, self.durations)
        blobs = {
            "codes": b"".join(self.packed_codes),
            "starts": np.array(self.starts, START).tobytes(),
            "details": zlib.compress(msgspec.msgpack.encode(details)),
        }
        size = sum(map(len, blobs.values()))
        row = {
            "first_id": self.ids[0],
            "last_id": self.ids[-1],
            "stream": self.stream,
            "generation": self.generation,
            "earliest": int(times.min()) / 1000,
            "latest": int((times + self.durations).max()) / 1000,
            "first_frame": self.first_frame,
            "last_frame": self.first_frame + sum(self.lengths) - 1,
            "bytes": size,
            "split_from": self.split_from,
            **blobs,
        }
        _remove_row(db, self.ids[0])
        db.execute(f"INSERT INTO blocks ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", list(row.values()))
        facts.add(db, Fact.CODE_BYTES, size)
        entries.put(db, self.ids[0], self.entries)


def load(db: Connection, first_id: int) -> Block:
    return Block(db.execute("SELECT * FROM blocks WHERE first_id = ?", (first_id,)).fetchone())


def remove(db: Connection, first_id: int) -> None:
    """Removes a block with its entries."""
    _remove_row(db, first_id)
    entries.put(db, first_id, [])


def _remove_row(db: Connection, first_id: int) -> None:
    if row := db.execute("SELECT bytes FROM blocks WHERE first_id = ?", (first_id,)).fetchone():
        db.execute("DELETE FROM blocks WHERE first_id = ?", (first_id,))
        facts.add(db, Fact.CODE_BYTES, -row["bytes"])

"""The stored form of codes.

A run is consecutive frames with one code, and has an id. A moment is consecutive runs that look alike, and takes
its first run's id. A block is consecutive moments of one stream and one generation.
"""

import functools
import sqlite3
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from hpq_device.store.database import Connection, add_to_fact
from hpq_edge import codes
from hpq_edge.bundle import Manifest
from hpq_edge.sketches import SIGNATURE_BYTES

MAX_RUNS = 512
START = np.dtype("<u2")


class _Packed(msgspec.Struct, array_like=True):
    first_frame: int
    id_steps: list[int]
    lengths: list[int]
    millisecond_steps: list[int]
    sources: list[str]


class Details(NamedTuple):
    """All that a search does not need until it describes a hit."""

    ids: np.ndarray
    frames: np.ndarray  # each run's first, and then the frame after the block
    milliseconds: np.ndarray
    sources: list[str]


@functools.lru_cache(256)
def details_of(blob: bytes) -> Details:
    packed = msgspec.msgpack.decode(zlib.decompress(blob), type=_Packed)
    columns = (packed.id_steps, [packed.first_frame, *packed.lengths], packed.millisecond_steps)
    ids, frames, milliseconds = (np.fromiter(steps, np.int64, len(steps)).cumsum() for steps in columns)
    return Details(ids, frames, milliseconds, packed.sources)


def starts_of(row: sqlite3.Row) -> np.ndarray:
    return np.frombuffer(row["starts"], START)


def codes_of(row: sqlite3.Row, manifest: Manifest) -> np.ndarray:
    packed = np.frombuffer(row["codes"], np.uint8).reshape(len(details_of(row["details"]).ids), -1)
    return codes.unpack(packed, manifest.codebooks, manifest.codewords)


def spans(row: sqlite3.Row, firsts: Any, ends: Any) -> list[dict[str, Any]]:
    """Describes the runs from each first up to each end. Both index the block's runs."""
    details, stream, generation = details_of(row["details"]), row["stream"], row["generation"]
    columns = (
        details.ids[firsts],
        details.frames[firsts],
        details.frames[ends] - 1,
        details.milliseconds[firsts] / 1000,
    )
    return [
        {"id": run, "stream": stream, "frame": frame, "last_frame": last, "time": time, "generation": generation}
        for run, frame, last, time in zip(*(column.tolist() for column in columns), strict=True)
    ]


def moment_spans(row: sqlite3.Row, moments: list[int] | slice) -> list[dict[str, Any]]:
    bounds = np.append(starts_of(row), len(details_of(row["details"]).ids))
    return spans(row, bounds[:-1][moments], bounds[1:][moments])


@dataclass
class Block:
    """A block that is being written."""

    stream: str
    generation: int
    first_frame: int
    # One entry for each run.
    ids: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    milliseconds: list[int] = field(default_factory=list)
    codes: list[bytes] = field(default_factory=list)
    # One entry for each moment.
    starts: list[int] = field(default_factory=list)  # its first run
    signatures: list[bytes] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)

    def save(self, db: Connection, codewords: int) -> None:
        """Inserts or replaces its row."""
        id_steps, time_steps = (np.diff(values, prepend=0).tolist() for values in (self.ids, self.milliseconds))
        packed = _Packed(self.first_frame, id_steps, self.lengths, time_steps, self.sources)
        blobs = (
            codes.pack(np.frombuffer(b"".join(self.codes), np.uint8).reshape(len(self.ids), -1), codewords).tobytes(),
            np.array(self.starts, START).tobytes(),
            b"".join(self.signatures),
            zlib.compress(msgspec.msgpack.encode(packed)),
        )
        size, times = sum(map(len, blobs)), (min(self.milliseconds) / 1000, max(self.milliseconds) / 1000)
        frames = (self.first_frame, self.first_frame + sum(self.lengths) - 1)
        remove(db, self.ids[0])
        row = (self.ids[0], self.ids[-1], self.stream, self.generation, *times, size, *blobs, *frames)
        db.execute(f"INSERT INTO blocks VALUES ({', '.join('?' * len(row))})", row)
        add_to_fact(db, "archive_bytes", size)

    @classmethod
    def part_of(cls, row: sqlite3.Row, manifest: Manifest, first: int, end: int) -> "Block":
        """Some runs of a stored block. The first of them must begin a moment."""
        details, starts = details_of(row["details"]), starts_of(row)
        moments = np.flatnonzero((starts >= first) & (starts < end))
        return cls(
            row["stream"],
            row["generation"],
            int(details.frames[first]),
            details.ids[first:end].tolist(),
            np.diff(details.frames[first : end + 1]).tolist(),
            details.milliseconds[first:end].tolist(),
            list(map(bytes, codes_of(row, manifest)[first:end])),
            (starts[moments] - first).tolist(),
            [row["signatures"][n * SIGNATURE_BYTES : (n + 1) * SIGNATURE_BYTES] for n in moments],
            [details.sources[n] for n in moments],
        )


def remove(db: Connection, first_id: int) -> None:
    for (size,) in db.execute("DELETE FROM blocks WHERE first_id = ? RETURNING bytes", (first_id,)).fetchall():
        add_to_fact(db, "archive_bytes", -size)

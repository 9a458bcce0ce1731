"""The stored form of codes.

A run is consecutive frames with one code, and has an id. A moment is consecutive runs that look alike, and takes
its first run's id. A block is consecutive moments of one stream and one generation.
"""

import sqlite3
import zlib
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from hpq_device.sketches import SIGNATURE_BYTES
from hpq_device.state.database import Connection
from hpq_edge import codes
from hpq_edge.bundle import Manifest

MAX_RUNS = 512
START = np.dtype("<u2")


class _Details(msgspec.Struct, array_like=True):
    first_frame: int
    id_steps: list[int]
    lengths: list[int]
    millisecond_steps: list[int]
    sources: list[str]


@dataclass
class Block:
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

    def save(self, db: Connection, codewords: int) -> int:
        """Inserts or replaces its row, and returns the bytes that it takes."""
        id_steps, time_steps = (np.diff(values, prepend=0).tolist() for values in (self.ids, self.milliseconds))
        details = _Details(self.first_frame, id_steps, self.lengths, time_steps, self.sources)
        blobs = (
            codes.pack(np.frombuffer(b"".join(self.codes), np.uint8).reshape(len(self.ids), -1), codewords).tobytes(),
            np.array(self.starts, START).tobytes(),
            b"".join(self.signatures),
            zlib.compress(msgspec.msgpack.encode(details)),
        )
        size, times = sum(map(len, blobs)), (min(self.milliseconds) / 1000, max(self.milliseconds) / 1000)
        row = (self.ids[0], self.ids[-1], self.stream, self.generation, *times, size, *blobs)
        db.execute("INSERT OR REPLACE INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        return size

    @classmethod
    def load(cls, row: sqlite3.Row, manifest: Manifest) -> "Block":
        details = msgspec.msgpack.decode(zlib.decompress(row["details"]), type=_Details)
        packed = np.frombuffer(row["codes"], np.uint8).reshape(len(details.lengths), -1)
        return cls(
            row["stream"],
            row["generation"],
            details.first_frame,
            np.cumsum(details.id_steps).tolist(),
            details.lengths,
            np.cumsum(details.millisecond_steps).tolist(),
            _rows(codes.unpack(packed, manifest.codebooks, manifest.codewords).tobytes(), manifest.codebooks),
            np.frombuffer(row["starts"], START).tolist(),
            _rows(row["signatures"], SIGNATURE_BYTES),
            details.sources,
        )

    def frames(self) -> np.ndarray:
        """Each run's first frame, and then the frame after the block."""
        return np.cumsum([self.first_frame, *self.lengths])

    def runs(self) -> list[dict[str, Any]]:
        frames = self.frames().tolist()
        return [{**self._span(run, run + 1, frames), "code": list(code)} for run, code in enumerate(self.codes)]

    def moments(self, numbers: list[int]) -> list[dict[str, Any]]:
        frames, bounds = self.frames().tolist(), [*self.starts, len(self.ids)]
        return [{**self._span(bounds[n], bounds[n + 1], frames), "source": self.sources[n]} for n in numbers]

    def _span(self, first: int, end: int, frames: list[int]) -> dict[str, Any]:
        return {
            "id": self.ids[first],
            "stream": self.stream,
            "frame": frames[first],
            "last_frame": frames[end] - 1,
            "time": self.milliseconds[first] / 1000,
            "generation": self.generation,
        }


def _rows(data: bytes, width: int) -> list[bytes]:
    return [data[start : start + width] for start in range(0, len(data), width)]

"""Brings a database to the present format. formats/N.sql makes format N from the one before, even for a new one."""

import itertools
import logging
import sqlite3
import statistics
import struct
import zlib
from pathlib import Path

import msgspec

FORMAT = 3
LONGEST_RUN_MILLISECONDS = 60_000
ASSUMED_PERIOD_MILLISECONDS = 40  # for a video that left a single run, and so no sign of its rate
log = logging.getLogger(__name__)


def migrate(db: sqlite3.Connection, version: int) -> None:
    """All in one transaction, so that a power cut leaves the old format."""
    if version:
        log.info("Bringing the state folder from format %d to %d, once; a large one takes minutes.", version, FORMAT)
    db.create_function("frame_in", 2, _frame_in)
    db.create_function("with_durations", 2, _with_durations)
    db.create_function("last_time_in", 1, _last_time_in)
    db.create_function("runs_in", 1, _runs_in)
    db.create_function("all_places", 1, _all_places)
    db.create_function("first_codes", 3, _first_codes)
    scripts = [Path(__file__).with_name("formats") / f"{number}.sql" for number in range(version + 1, FORMAT + 1)]
    steps = "".join(script.read_text() for script in scripts)
    db.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {steps} PRAGMA user_version = {FORMAT}; COMMIT;")


def _unpacked(details: bytes) -> list:
    return msgspec.msgpack.decode(zlib.decompress(details))


def _frame_in(details: bytes, last: bool) -> int:
    """A block's first or last frame."""
    first, _, lengths, *_ = _unpacked(details)
    return first + sum(lengths) - 1 if last else first


def _with_durations(details: bytes, seconds_to_next_block: float | None) -> bytes:
    """Adds each run's duration, estimated from when the next began. Across a pause, the block's usual rate counts."""
    fields = _unpacked(details)
    lengths, time_steps = fields[2], fields[3]
    gaps = [*time_steps[1:], 1000 * (seconds_to_next_block or 0)]
    periods = [gap / length for gap, length in zip(gaps, lengths, strict=True)]
    plausible = [period for period, gap in zip(periods, gaps, strict=True) if 0 < gap <= 2 * LONGEST_RUN_MILLISECONDS]
    usual = statistics.median_low(plausible) if plausible else ASSUMED_PERIOD_MILLISECONDS
    durations = [
        min(round((period if 0 < period <= 2 * usual else usual) * (length - 1)), LONGEST_RUN_MILLISECONDS)
        for period, length in zip(periods, lengths, strict=True)
    ]
    return zlib.compress(msgspec.msgpack.encode([*fields, durations]))


def _last_time_in(details: bytes) -> float:
    *_, time_steps, _, durations = _unpacked(details)
    return (
        max(start + duration for start, duration in zip(itertools.accumulate(time_steps), durations, strict=True))
        / 1000
    )


def _runs_in(details: bytes) -> int:
    return len(_unpacked(details)[1])


def _all_places(starts: bytes) -> bytes:
    """The places of all of a block's moments."""
    moments = len(starts) // 2
    return struct.pack(f"<{moments}H", *range(moments))


def _first_codes(codes: bytes, starts: bytes, runs: int) -> bytes:
    """The code of each moment's first run."""
    width = len(codes) // runs
    return b"".join(codes[run * width : (run + 1) * width] for (run,) in struct.iter_unpack("<H", starts))

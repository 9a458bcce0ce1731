"""The numbered models of a state folder, and which one is live."""

import os
import time
from pathlib import Path
from typing import Any

import msgspec

from hpq_device.state import events
from hpq_device.state.database import Connection, fact, set_fact
from hpq_device.state.folder import State
from hpq_edge import bundle
from hpq_edge.errors import NotFoundError


def live(db: Connection) -> int | None:
    return fact(db, "live")


def folder_of(state: State, number: int | None) -> Path:
    """Of that generation, or of the live one."""
    number = live(state.db) if number is None else number
    if number is None:
        raise NotFoundError(f"{state.path} has no generation yet; run `hpq-edge daemon` first, or check --state.")
    if abs(number) >= 2**63 or not state.db.execute("SELECT 1 FROM generations WHERE number = ?", (number,)).fetchone():
        raise NotFoundError(f"There is no generation {number}; `hpq-edge generations` lists them.")
    return state.generation(number)


def listing(state: State) -> list[dict[str, Any]]:
    current, pinned = live(state.db), fact(state.db, "pinned")
    rows = []
    for number, made, origin, reason in state.db.execute("SELECT * FROM generations ORDER BY number").fetchall():
        precision = bundle.read_manifest(state.generation(number)).precision
        flags = {"live": number == current, "pinned": number == pinned}
        rows.append(
            {"generation": number, **flags, "precision": precision, "origin": origin, "time": made, "reason": reason}
        )
    return rows


def install(state: State, db: Connection, candidate: Path, origin: str, reason: str) -> int:
    """Gives a candidate its number. Its folder appears whole or not at all, and counts once `db` is committed."""
    number = db.execute("SELECT coalesce(max(number) + 1, 0) FROM generations").fetchone()[0]
    if state.generation(number).exists():  # a power cut came between the rename and the commit
        state.generation(number).rename(candidate.with_name("never-committed"))
    bundle.write_manifest(candidate, msgspec.structs.replace(bundle.read_manifest(candidate), generation=number))
    for path in (*candidate.iterdir(), candidate):
        _sync(path)
    candidate.rename(state.generation(number))
    _sync(state.generations)
    db.execute("INSERT INTO generations VALUES (?, ?, ?, ?)", (number, time.time(), origin, reason))
    return number


def pin(db: Connection, number: int | None) -> int:
    """None lifts the pin. Returns the generation that is live afterwards."""
    set_fact(db, "pinned", number)
    return update_live(db)


def update_live(db: Connection) -> int:
    # A generation that `export` converted is for another machine, and goes live only when pinned.
    latest = db.execute("SELECT max(number) FROM generations WHERE origin != 'convert'").fetchone()[0]
    number, before = fact(db, "pinned", latest), live(db)
    if number != before:
        set_fact(db, "live", number)
        if before is not None:
            events.record(db, "generation_live", generation=number)
    return number


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

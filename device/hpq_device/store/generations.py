"""The numbered models of a state folder, and which one is live."""

import contextlib
import time
from pathlib import Path
from typing import Any

import msgspec

from hpq_device.store import events
from hpq_device.store.database import Connection, fact, set_fact
from hpq_device.store.folder import State
from hpq_edge import bundle
from hpq_edge.errors import NotFoundError, UserError
from hpq_edge.files import sync

_CHOOSE = "choose a whole one from `hpq-edge generations`, or raise kept_generations and kept_backbones in time."


def live(db: Connection) -> int | None:
    return fact(db, "live")


def folder_of(state: State, number: int | None) -> Path:
    """Of that generation, or of the live one."""
    number = live(state.db) if number is None else number
    if number is None:
        raise NotFoundError(f"{state.path} has no generation yet; run `hpq-edge daemon` first, or check --state.")
    if (kept := _kept(state.db, number)) is None:
        raise NotFoundError(f"There is no generation {number}; `hpq-edge generations` lists them.")
    if kept == "gone":
        raise NotFoundError(f"Generation {number} was retired and none of its codes is left; {_CHOOSE}")
    return state.generation(number)


def whole_folder_of(state: State, number: int | None) -> Path:
    """Of a generation that can still be run and exported."""
    folder = folder_of(state, number)
    if _kept(state.db, int(folder.name)) == "bridged":
        raise NotFoundError(f"Generation {number} was retired, and only its codes are kept; {_CHOOSE}")
    return folder


def latest(db: Connection) -> int | None:
    # A generation that `export` converted is for another machine, and goes live only when pinned.
    return db.execute("SELECT max(number) FROM generations WHERE origin != 'convert' AND kept = 'whole'").fetchone()[0]


def listing(state: State) -> list[dict[str, Any]]:
    current, pinned, rows = live(state.db), fact(state.db, "pinned"), []
    for row in state.db.execute("SELECT * FROM generations WHERE kept != 'gone' ORDER BY number").fetchall():
        number, precision = row["number"], None
        with contextlib.suppress(UserError):
            precision = bundle.read_manifest(state.generation(number)).precision
        flags = {"live": number == current, "pinned": number == pinned, "precision": precision}
        rows.append({"generation": number, **flags, **{key: row[key] for key in ("kept", "origin", "time", "reason")}})
    return rows


def install(state: State, db: Connection, candidate: Path, origin: str, reason: str) -> int:
    """Gives a candidate its number. Its folder appears whole or not at all, and counts once `db` is committed."""
    number = db.execute("SELECT coalesce(max(number) + 1, 0) FROM generations").fetchone()[0]
    if state.generation(number).exists():  # a power cut came between the rename and the commit
        state.generation(number).rename(candidate.with_name("never-committed"))
    bundle.write_manifest(candidate, msgspec.structs.replace(bundle.read_manifest(candidate), generation=number))
    for path in (*candidate.iterdir(), candidate):
        sync(path)
    candidate.rename(state.generation(number))
    sync(state.generations)
    db.execute(
        "INSERT INTO generations (number, time, origin, reason) VALUES (?, ?, ?, ?)",
        (number, time.time(), origin, reason),
    )
    return number


def pin(db: Connection, number: int | None) -> int:
    """None lifts the pin. Returns the generation that is live afterwards."""
    set_fact(db, "pinned", number)
    return update_live(db)


def update_live(db: Connection) -> int:
    number, before = fact(db, "pinned", latest(db)), live(db)
    if number != before:
        set_fact(db, "live", number)
        if before is not None:
            events.record(db, "generation_live", generation=number)
    return number


def _kept(db: Connection, number: int) -> str | None:
    row = abs(number) < 2**63 and db.execute("SELECT kept FROM generations WHERE number = ?", (number,)).fetchone()
    return row[0] if row else None

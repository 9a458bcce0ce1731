"""The numbered models of a state folder, and which one is live."""

import contextlib
import json
import time
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from hpq_device.records import Generation
from hpq_device.store import events, facts
from hpq_device.store.database import Connection
from hpq_device.store.facts import Fact
from hpq_device.store.folder import State
from hpq_edge import bundle
from hpq_edge.errors import NotFoundError, UserError
from hpq_edge.files import sync

# `bridged` has retired, and has codes left; `gone` has retired, and has none.
Kept = Literal["whole", "bridged", "gone", "damaged"]
_CHOOSE = "choose a whole one from `hpq-edge generations`, or raise kept_generations and kept_backbones in time."


class StoredGeneration(NamedTuple):
    """A generation's row."""

    number: int
    kept: Kept
    origin: str  # the kind of job that made it


def live(db: Connection) -> int | None:
    return facts.get(db, Fact.LIVE)


def pinned(db: Connection) -> int | None:
    return facts.get(db, Fact.PINNED)


def latest(db: Connection) -> int | None:
    """The newest that can go live by itself. One that `export` converted is for another machine."""
    return db.execute("SELECT max(number) FROM generations WHERE origin != 'convert' AND kept = 'whole'").fetchone()[0]


def in_use(db: Connection) -> list[int]:
    """Those that clients last asked for by number, the least recently used first."""
    return json.loads(facts.get(db, Fact.IN_USE) or "[]")


def stored(db: Connection) -> list[StoredGeneration]:
    """All that there ever were, the oldest first."""
    return list(map(StoredGeneration._make, db.execute("SELECT number, kept, origin FROM generations ORDER BY number")))


def folder_of(state: State, number: int | None) -> Path:
    """The folder of that generation, or of the live one."""
    number = live(state.db) if number is None else number
    if number is None:
        raise NotFoundError(f"{state.path} has no generation yet; run `hpq-edge daemon` first, or check --state.")
    kept = _kept(state.db, number)
    if kept is None:
        raise NotFoundError(f"There is no generation {number}; `hpq-edge generations` lists them.")
    if kept == "gone":
        raise NotFoundError(f"Generation {number} was retired and none of its codes is left; {_CHOOSE}")
    return state.generation(number)


def whole_folder_of(state: State, number: int | None) -> Path:
    """Likewise, of a generation that can still be run and exported."""
    folder = folder_of(state, number)
    if _kept(state.db, int(folder.name)) == "bridged":
        raise NotFoundError(f"Generation {number} was retired, and only its codes are kept; {_CHOOSE}")
    return folder


def listing(state: State) -> list[Generation]:
    db, found = state.db, []
    live_number, pinned_number = live(db), pinned(db)
    query = "SELECT number, kept, origin, time, reason FROM generations WHERE kept != 'gone' ORDER BY number"
    for number, *fields in db.execute(query).fetchall():
        precision = None
        with contextlib.suppress(UserError):
            precision = bundle.read_manifest(state.generation(number)).precision
        found.append(Generation(number, number == live_number, number == pinned_number, precision, *fields))
    return found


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
    query = "INSERT INTO generations (number, time, origin, reason) VALUES (?, ?, ?, ?)"
    db.execute(query, (number, time.time(), origin, reason))
    return number


def set_kept(db: Connection, number: int, kept: Kept) -> None:
    db.execute("UPDATE generations SET kept = ? WHERE number = ?", (kept, number))


def pin(db: Connection, number: int | None) -> int:
    """None lifts the pin. Returns the generation that is live afterwards."""
    facts.put(db, Fact.PINNED, number)
    return update_live(db)


def update_live(db: Connection) -> int:
    """Makes the pinned generation live, or else the latest, and returns it."""
    number = latest(db) if pinned(db) is None else pinned(db)
    assert number is not None
    before = live(db)
    if number != before:
        facts.put(db, Fact.LIVE, number)
        facts.put(db, Fact.REFRESHED_DOWN_TO, None)
        if before is not None:
            events.record(db, "generation_live", generation=number)
    return number


def _kept(db: Connection, number: int) -> Kept | None:
    if abs(number) >= 2**63:  # SQLite cannot take it
        return None
    row = db.execute("SELECT kept FROM generations WHERE number = ?", (number,)).fetchone()
    return row["kept"] if row else None


def with_entries(db: Connection) -> list[int]:
    """Those by which some moment is searched."""
    has_entries = "SELECT 1 FROM entries WHERE generation = number"
    return [row[0] for row in db.execute(f"SELECT number FROM generations WHERE EXISTS ({has_entries})")]

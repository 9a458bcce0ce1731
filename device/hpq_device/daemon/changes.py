"""How a command writes to a state folder: itself if no daemon runs, and through the daemon's inbox if one does."""

import contextlib
import shutil
import sqlite3
import time
import uuid
from pathlib import Path
from typing import Any, Protocol

import msgspec
import numpy as np
from msgspec import Struct

from hpq_device.jobs import retirement
from hpq_device.jobs import rounds as jobs
from hpq_device.models import health
from hpq_device.models.cache import Models
from hpq_device.store import deletion, generations, watches
from hpq_device.store.database import Connection
from hpq_device.store.folder import State, StateBusyError
from hpq_edge.errors import NotFoundError, TooLargeError, UserError
from hpq_edge.files import write_whole
from hpq_edge.images import to_jpeg

PATIENCE_SECONDS = 120


class Rounds(Protocol):
    """A running daemon's."""

    def cancel(self) -> None: ...


class StoreJob(Struct, tag=True):
    """The sender holds the round lock, and the round folder has an outcome."""

    def apply(self, state: State, db: Connection, rounds: Rounds | None) -> jobs.Result:
        return jobs.store(state, db)


class Retire(Struct, tag=True):
    """The sender holds the round lock, and has built the bridge."""

    generations: list[int]

    def apply(self, state: State, db: Connection, rounds: Rounds | None) -> None:
        retirement.retire(state, db, self.generations)


class Pin(Struct, tag=True):
    generation: int | None

    def apply(self, state: State, db: Connection, rounds: Rounds | None) -> int:
        if self.generation is not None:
            if problem := health.damage(generations.whole_folder_of(state, self.generation)):
                raise UserError(problem)
            db.execute("UPDATE generations SET kept = 'whole' WHERE number = ?", (self.generation,))
        return generations.pin(db, self.generation)


class FallBack(Struct, tag=True):
    def apply(self, state: State, db: Connection, rounds: Rounds | None) -> None:
        health.fall_back(state, db)


class Delete(Struct, tag=True):
    selection: deletion.Selection

    def apply(self, state: State, db: Connection, rounds: Rounds | None) -> dict[str, int]:
        if rounds:
            rounds.cancel()  # it has copies of the images, and would learn from them
        if state.try_round_lock():
            shutil.rmtree(state.round, ignore_errors=True)
            state.round_lock.release()
        counts = deletion.delete(db, self.selection, Models(state).manifest)
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log holds copies too
        return counts


class PutWatch(Struct, tag=True):
    name: str
    images: list[bytes]

    @classmethod
    def of(cls, name: str, images: list[np.ndarray]) -> "PutWatch":
        watches.check(name, len(images))
        return cls(name, list(map(to_jpeg, images)))

    def apply(self, state: State, db: Connection, rounds: Rounds | None) -> None:
        watches.put(db, self.name, self.images)


class RemoveWatch(Struct, tag=True):
    name: str

    def apply(self, state: State, db: Connection, rounds: Rounds | None) -> None:
        watches.remove(db, self.name)


Change = StoreJob | Retire | Pin | FallBack | Delete | PutWatch | RemoveWatch
_ERRORS = {kind.__name__: kind for kind in (NotFoundError, TooLargeError)}


def submit(state: State, change: Change, answer_type: Any = None) -> Any:
    state.create()
    request = state.inbox / f"{uuid.uuid4().hex}.request"
    reply, deadline = request.with_suffix(".reply"), time.monotonic() + PATIENCE_SECONDS
    write_whole(request, msgspec.json.encode(change))
    try:
        while not reply.exists():
            with contextlib.suppress(StateBusyError), state.writing(patience=0.05) as db:
                serve(state, db, None)
                deadline = 0
            if time.monotonic() > deadline and not reply.exists():
                raise UserError(f"The daemon on {state.path} does not answer; see `hpq-edge status`, and try again.")
        error, answer = msgspec.json.decode(reply.read_bytes())
    finally:
        request.unlink(missing_ok=True)
        reply.unlink(missing_ok=True)
    if error:
        raise _ERRORS.get(error, UserError)(answer)
    return msgspec.convert(answer, answer_type)


def waiting(state: State) -> list[Path]:
    return list(state.inbox.glob("*.request"))


def serve(state: State, db: Connection, rounds: Rounds | None) -> None:
    """Called by the folder's writer, with nothing uncommitted."""
    for request in waiting(state):
        answer: tuple[str | None, Any]
        try:
            content = request.read_bytes()
            request.unlink()
            with db:
                answer = None, msgspec.json.decode(content, type=Change).apply(state, db, rounds)
        except (UserError, OSError, sqlite3.OperationalError, msgspec.DecodeError) as error:
            answer = type(error).__name__, str(error)
        write_whole(request.with_suffix(".reply"), msgspec.json.encode(answer))

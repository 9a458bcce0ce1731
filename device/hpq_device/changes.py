"""How a command writes to a state folder: itself if no daemon runs, and through the daemon's inbox if one does."""

import contextlib
import time
import uuid

import msgspec
from msgspec import Struct

from hpq_device.rounds import jobs
from hpq_device.rounds.jobs import Result
from hpq_device.state import generations
from hpq_device.state.database import Connection
from hpq_device.state.folder import State, StateBusyError
from hpq_edge.errors import UserError
from hpq_edge.files import write_whole

PATIENCE_SECONDS = 120


class StoreJob(Struct, tag=True):
    """The sender holds the round lock, and the round folder has an outcome."""


class Pin(Struct, tag=True):
    generation: int | None


Change = StoreJob | Pin


def submit(state: State, change: Change) -> Result:
    state.create()
    request = state.inbox / f"{uuid.uuid4().hex}.request"
    reply, deadline = request.with_suffix(".reply"), time.monotonic() + PATIENCE_SECONDS
    write_whole(request, msgspec.json.encode(change))
    try:
        while not reply.exists():
            if time.monotonic() > deadline:
                raise UserError(f"The daemon on {state.path} does not answer; restart it, and try again.")
            with contextlib.suppress(StateBusyError), state.writing(patience=0.1) as db:
                serve(state, db)
        answer = msgspec.json.decode(reply.read_bytes(), type=Result | str)
    finally:
        request.unlink(missing_ok=True)
        reply.unlink(missing_ok=True)
    if isinstance(answer, str):
        raise UserError(answer)
    return answer


def serve(state: State, db: Connection) -> None:
    """Called by the folder's writer, with nothing uncommitted."""
    for request in state.inbox.glob("*.request"):
        answer: Result | str
        try:
            content = request.read_bytes()
            request.unlink()
            with db:
                answer = _apply(state, db, msgspec.json.decode(content, type=Change))
        except (UserError, OSError, msgspec.DecodeError) as error:
            answer = str(error)
        write_whole(request.with_suffix(".reply"), msgspec.json.encode(answer))


def _apply(state: State, db: Connection, change: Change) -> Result:
    if isinstance(change, StoreJob):
        return jobs.store(state, db)
    generations.folder_of(state, change.generation)
    return Result(True, generations.pin(db, change.generation), "")

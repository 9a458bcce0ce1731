"""How a change reaches the state folder's one writer: as a file, which the daemon answers with another.

When no daemon runs, the sender takes the writer's lock and answers itself.
"""

import contextlib
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, get_args, get_type_hints

import msgspec

from hpq_device.daemon.changes import AnyChange, Change, Effect
from hpq_device.store.database import WRITE_ERRORS, Connection
from hpq_device.store.folder import State, StateBusyError
from hpq_edge.errors import UnavailableError, UserError
from hpq_edge.files import write_whole

PATIENCE_SECONDS = 120
Answer = TypeVar("Answer")


class _Reply(msgspec.Struct):
    answer: msgspec.Raw = msgspec.field(default_factory=lambda: msgspec.Raw(msgspec.msgpack.encode(None)))
    error_type: str = ""
    error: str = ""


def submit(state: State, change: Change[Answer]) -> Answer:
    """Waits until the change is applied and committed, and returns its answer."""
    state.create()
    request = state.inbox / f"{uuid.uuid4().hex}.request"
    reply_file = request.with_suffix(".reply")
    try:
        write_whole(request, msgspec.msgpack.encode(change))
        _wait_for(state, reply_file)
        reply = msgspec.msgpack.decode(reply_file.read_bytes(), type=_Reply)
    except WRITE_ERRORS as error:
        raise _unwritable(state, error) from error
    finally:
        with contextlib.suppress(OSError):  # a read-only disk refuses even to remove what is not there
            request.unlink(missing_ok=True)
            reply_file.unlink(missing_ok=True)
    if reply.error_type:
        kinds = {kind.__name__: kind for kind in UserError.__subclasses__()}
        raise kinds.get(reply.error_type, UserError)(reply.error)
    # Msgpack holds no types, so the answer is decoded as the X of the change's `apply(...) -> Applied[X]`.
    [answer_type] = get_args(get_type_hints(change.apply)["return"])
    return msgspec.msgpack.decode(reply.answer, type=answer_type)


def waiting(state: State) -> list[Path]:
    return list(state.inbox.glob("*.request"))


def serve(state: State, db: Connection, take_effect: Callable[[Effect], None]) -> None:
    """Applies each waiting change. The folder's writer calls it, with nothing uncommitted."""
    for request in waiting(state):
        try:
            content = request.read_bytes()
            request.unlink()
            with db:
                applied = msgspec.msgpack.decode(content, type=AnyChange).apply(state, db)
            if applied.effect:
                take_effect(applied.effect)
                db.commit()
            reply = _Reply(msgspec.Raw(msgspec.msgpack.encode(applied.answer)))
        except (UserError, FileNotFoundError, msgspec.DecodeError) as error:
            reply = _Reply(error_type=type(error).__name__, error=str(error))
        except WRITE_ERRORS as error:  # part of it may be committed, so a daemon must start afresh from the database
            _answer(request, _Reply(error_type=UnavailableError.__name__, error=str(_unwritable(state, error))))
            raise
        _answer(request, reply)


def _unwritable(state: State, error: Exception) -> UnavailableError:
    return UnavailableError(f"{state.path} cannot be written ({error}); free some space, or make the disk writable.")


def _answer(request: Path, reply: _Reply) -> None:
    write_whole(request.with_suffix(".reply"), msgspec.msgpack.encode(reply))


def _wait_for(state: State, reply_file: Path) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not reply_file.exists():
        if time.monotonic() > deadline:
            raise UnavailableError(f"The daemon on {state.path} does not answer; see `hpq-edge status`, and try again.")
        with contextlib.suppress(StateBusyError), state.writing(patience=0.05) as db:
            serve(state, db, take_effect=lambda effect: None)
            deadline = 0  # if there is no reply now, a daemon took the request and died

"""Copies a state folder as it was at one instant, while its daemon goes on writing."""

import contextlib
import functools
import os
import shutil
import sqlite3
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from hpq_device.store import generations
from hpq_device.store.database import snapshot
from hpq_device.store.folder import State
from hpq_edge.errors import BusyError, UserError
from hpq_edge.files import sync
from hpq_edge.job import Progress

ATTEMPTS = 5  # a generation that is added or retired meanwhile makes it start again
PAGES_A_STEP = 4096
CHUNK_BYTES = 1 << 20
SPARE_BYTES = 100_000_000  # that the daemon keeps to write in, while a copy lies on its disk


def back_up(state: State, out: Path, progress: Progress) -> None:
    """The copy appears at `out` whole or not at all."""
    generations.folder_of(state, None)
    if out.resolve().is_relative_to(state.path.resolve()):
        raise UserError(f"{out} is inside the state folder; give --out another place.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} is not empty; give --out a new folder.")
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=out) as scratch:
        copy = _copy_into(state, Path(scratch), progress)
        for path in (*copy.path.rglob("*"), copy.path):
            sync(path)
        # The database is last: without it, the folder refuses to open.
        for path in (copy.generations, copy.database):
            path.rename(out / path.name)
    sync(out)


def as_tar(state: State) -> Iterator[bytes]:
    """The copy as a tar file. It is made inside the state folder, and only open handles keep it while it is sent."""
    if shutil.disk_usage(state.path).free < state.bytes() + SPARE_BYTES:
        raise BusyError("The daemon's disk has no room for a copy; run `hpq-edge backup` there, to another disk.")
    try:
        copy = _copy_into(state, state.unfinished_backup, lambda stage, done: None)
        paths = [path for path in copy.path.rglob("*") if path.is_file()]
        return _tar_of({str(path.relative_to(copy.path)): path.open("rb") for path in paths})
    finally:
        discard_unfinished(state)


def discard_unfinished(state: State) -> None:
    """Removes the copy that `as_tar` was making, which a deletion would not reach."""
    shutil.rmtree(state.unfinished_backup, ignore_errors=True)


def _tar_of(files: dict[str, BinaryIO]) -> Iterator[bytes]:
    for name, file in files.items():
        with file:
            header = tarfile.TarInfo(name)
            header.size = os.fstat(file.fileno()).st_size
            header.mode = 0o600
            header.mtime = int(time.time())
            yield header.tobuf()
            yield from iter(functools.partial(file.read, CHUNK_BYTES), b"")
            yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _copy_into(state: State, scratch: Path, progress: Progress) -> State:
    """Makes the copy in a new folder under `scratch`."""
    for _ in range(ATTEMPTS):
        shutil.rmtree(scratch / "state", ignore_errors=True)
        copy = State(scratch / "state")
        copy.create()
        before = generations.stored(state.db)
        with contextlib.suppress(FileNotFoundError):
            _copy_generations(state, copy, before, progress)
            with snapshot(state.db) as db:
                if generations.stored(db) == before:
                    _copy_database(db, copy.database, progress)
                    return copy
    raise BusyError("The generations kept changing during the backup; try again.")


def _copy_generations(
    state: State, copy: State, stored: list[generations.StoredGeneration], progress: Progress
) -> None:
    for done, generation in enumerate(stored):
        progress("copying generations", done / len(stored))
        if generation.kept != "gone":
            copy.generation(generation.number).mkdir()
            for path in state.generation(generation.number).glob("*"):
                if path.is_file():  # a TensorRT engine's folder is a cache
                    shutil.copyfile(path, copy.generation(generation.number) / path.name)
    if state.bridge.exists():
        shutil.copyfile(state.bridge, copy.bridge)


def _copy_database(db: sqlite3.Connection, target: Path, progress: Progress) -> None:
    def report(status: int, remaining: int, total: int) -> None:
        progress("copying the archive", 1 - remaining / total)

    with contextlib.closing(sqlite3.connect(target)) as copy:
        db.backup(copy, pages=PAGES_A_STEP, progress=report)

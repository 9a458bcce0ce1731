"""Where things lie in a state folder, and who may write to it."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from hpq_device.store.database import Connection, OldFormatError, connect, is_in_memory
from hpq_edge.errors import UserError
from hpq_edge.system import lack_of_files


class StateBusyError(UserError):
    """Another process is the folder's writer."""


class State:
    """A state folder: its paths, its two locks, and a reading connection for each thread."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.database = self.path / "state.sqlite"
        self.generations = self.path / "generations"
        self.bridge = self.generations / "bridge.safetensors"
        self.round = self.path / "round"
        self.unfinished_backup = self.path / "unfinished-backup"
        self.inbox = self.path / "inbox"
        # Held from the start of a job until its result is stored, so there is one at a time.
        self.round_lock = FileLock(self.path / "round.lock", thread_local=False)
        self._local = threading.local()
        if self.path.is_file():
            raise UserError(f"{self.path} is a file; give --state a folder.")
        if any(self.generations.glob("*")) and not (self.database.exists() and self.database.stat().st_size):
            raise UserError(
                f"{self.database} is missing but its generations are there; restore it, or use a new --state."
            )

    def generation(self, number: int) -> Path:
        return self.generations / str(number)

    def create(self) -> None:
        """Makes whatever is missing, private to this user."""
        if self.path.is_dir() and not any(self.path.iterdir()):
            with contextlib.suppress(PermissionError):
                self.path.chmod(0o700)
        for folder in (self.path, self.generations, self.inbox):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The folder may be the user's own, and open to others. SQLite's side files copy this mode.
        if not self.database.exists():
            self.database.touch(mode=0o600)

    @property
    def db(self) -> Connection:
        """This thread's reading connection. A folder that does not exist yet reads as empty."""
        if not hasattr(self._local, "db"):
            db = self._connect(self.database if self.database.exists() else None, write=False)
            if is_in_memory(db):
                return db
            self._local.db = db
        return self._local.db

    @contextlib.contextmanager
    def writing(self, patience: float) -> Iterator[Connection]:
        """The folder's one writing connection. What is not committed by the end is lost."""
        self.create()
        try:
            lock = FileLock(self.path / "writer.lock").acquire(timeout=patience)
        except Timeout as error:
            raise StateBusyError(
                f"Another daemon is using {self.path}; stop it, or give this one another --state."
            ) from error
        with lock, contextlib.closing(self._connect(self.database, write=True)) as db:
            yield db

    def try_round_lock(self) -> bool:
        try:
            self.round_lock.acquire(blocking=False)
        except Timeout:
            return False
        return True

    def has_writer(self) -> bool:
        if not self.database.exists():
            return False
        try:
            with FileLock(self.path / "writer.lock").acquire(blocking=False):
                return False
        except Timeout:
            return True
        except OSError:  # the disk is read-only
            return False

    def bytes(self) -> int:
        """The size of the database and the generations."""
        total = 0
        for path in (*self.path.glob("state.sqlite*"), self.bridge, *self.generations.glob("*/*")):
            with contextlib.suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def _connect(self, path: Path | None, *, write: bool) -> Connection:
        try:
            return connect(path, write=write)
        except OldFormatError:
            with self.writing(patience=5):
                return connect(path, write=write)
        except sqlite3.DatabaseError as error:
            fix = lack_of_files() or "restore it, or use a new --state"
            raise UserError(f"{path} cannot be opened ({error}); {fix}.") from error

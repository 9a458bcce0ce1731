"""Keeps the archive within its budget, and the daemon going on a disk that is full or takes no writes."""

import contextlib
import logging
import math
import os
import shutil
import sys
import time
from collections.abc import Callable

from hpq_device.store import budget, database, facts
from hpq_device.store.database import WRITE_ERRORS, Connection
from hpq_device.store.facts import Fact
from hpq_device.store.folder import State
from hpq_edge.errors import UserError
from hpq_edge.system import lack_of_files

LOW_BYTES = 32_000_000  # with less free, the archive stops growing
RESERVE_BYTES = 6_000_000  # more than the write-ahead log holds between checkpoints
FREED_AT_ONCE = 1_000_000
SPARED_CODE_BYTES = 64_000_000  # so few codes are not what filled the disk, and are never given up for it
RETRY_SECONDS = 1.0
log = logging.getLogger(__name__)


class DiskGuard:
    """Evicts before each commit, and waits out a failed write.

    Deleting rows needs room too, so a reserve file holds some back until a write fails.
    """

    def __init__(self, state: State, db: Connection, budget_bytes: float, most_attempts: float = math.inf) -> None:
        """After `most_attempts` at writing that stored no frame, it gives up."""
        self.trouble: str | None = None  # why nothing can be written
        self._state = state
        self._db = db
        self._budget = budget_bytes
        self._most_attempts = most_attempts
        self._reserve = state.path / "reserve"
        self._cap = math.inf  # on the archive's bytes, while the disk is low
        self._attempts = 0
        self._frames_at_last_failure = -1

    def make_room(self) -> None:
        if self._is_low():
            self._cap = min(self._cap, budget.used_bytes(self._db))  # new rows then take the pages of old thumbnails
        elif self._cap < math.inf or not self._reserve.exists():
            self._cap = math.inf
            with contextlib.suppress(OSError), self._reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
        facts.update(self._db, Fact.BUDGET_BYTES, round(min(self._budget, sys.maxsize)))  # SQLite holds no more
        self._evict()

    def wait_until_writable(
        self, error: Exception, should_go_on: Callable[[], bool], resume: Callable[[], None]
    ) -> None:
        """Rolls back, and tries a small write and then `resume` until both work or `should_go_on` says no."""
        fix = lack_of_files() or "free some space, or make the disk writable"
        self.trouble = f"{self._state.path} cannot be written ({error}); {fix}."
        log.error("%s Serving goes on, and storing resumes by itself.", self.trouble)
        while should_go_on():
            self._pace_attempts()
            with contextlib.suppress(*WRITE_ERRORS):
                self._db.rollback()
                self._try_writing()
                resume()
                self.trouble = None
                log.info("Storing has resumed.")
                return

    def _pace_attempts(self) -> None:
        """A small write can work where a batch of frames fails again, so only stored frames end a series."""
        frames = self._frames_at_last_failure
        with contextlib.suppress(*WRITE_ERRORS):
            frames = facts.count(self._state.db, Fact.FRAMES)
        self._attempts = self._attempts + 1 if frames == self._frames_at_last_failure else 1
        self._frames_at_last_failure = frames
        if self._attempts > self._most_attempts:
            raise UserError(self.trouble)
        if self._attempts > 1:
            time.sleep(RETRY_SECONDS)

    def _try_writing(self) -> None:
        if self._is_low():
            self._cap = budget.used_bytes(self._db) - FREED_AT_ONCE
            self._reserve.unlink(missing_ok=True)
        database.rewind_log(self._db)
        with self._db:
            self._evict()
            facts.add(self._db, Fact.TRIAL_WRITES, 1)

    def _evict(self) -> None:
        budget.evict(self._db, self._budget)
        budget.evict(self._db, self._cap, SPARED_CODE_BYTES)

    def _is_low(self) -> bool:
        return shutil.disk_usage(self._state.path).free < LOW_BYTES

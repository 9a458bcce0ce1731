"""Runs one background job at a time, beside the daemon's loop."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Protocol

from hpq_device.jobs import rounds
from hpq_device.records import Training
from hpq_device.store.database import Connection
from hpq_device.store.folder import State
from hpq_edge.errors import StoppedError
from hpq_edge.job import Progress


class BackgroundJob(Protocol):
    """Long work that only reads the database, and a short ending that writes to it."""

    def run(self, progress: Progress, stop: threading.Event) -> None:
        """On the worker's thread. `progress` raises once the job is to stop."""

    def finish(self, db: Connection, error: BaseException | None) -> None:
        """On the loop's thread, with whatever `run` raised."""


class JobRunner:
    """A worker thread. It holds the round lock from a job's start until that job has finished."""

    def __init__(self, state: State, db: Connection) -> None:
        self.progress: Training | None = None  # None while no job runs; any thread may read it
        self._state = state
        self._db = db
        self._stop = threading.Event()
        self._running: tuple[BackgroundJob, Future[None]] | None = None
        self._worker = ThreadPoolExecutor(1, "job")
        self._worker.submit(lambda: state.db)  # the daemon takes all the file handles that it needs at its start

    @property
    def is_busy(self) -> bool:
        return self._running is not None

    def start(self, job: BackgroundJob) -> bool:
        """False if a command is running a job of its own."""
        self._db.commit()  # the worker reads through a connection of its own
        if not self._state.try_round_lock():
            return False
        self.progress = Training("starting", 0)
        self._running = job, self._worker.submit(job.run, self._report, self._stop)
        return True

    def finish_if_done(self) -> None:
        if self._running and self._running[1].done():
            job, future = self._running
            try:
                job.finish(self._db, future.exception())
            finally:
                self._release()

    def cancel(self) -> None:
        """Stops the job without finishing it."""
        if self._running:
            self._stop.set()
            wait([self._running[1]])
            self._stop.clear()
            self._release()

    def _report(self, stage: str, done: float) -> None:
        if self._stop.is_set():
            raise StoppedError("The job was stopped before its end.")
        self.progress = Training(stage, round(done, 2))

    def _release(self) -> None:
        rounds.discard(self._state)
        self._state.round_lock.release()
        self._running = self.progress = None

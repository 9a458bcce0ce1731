"""Starts the daemon's rounds and retirements: by need, one at a time, and within a share of the time."""

import logging
import math
import sqlite3
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

from hpq_device.jobs import retirement
from hpq_device.jobs import rounds as jobs
from hpq_device.jobs.child import reach_cluster, run_in_child
from hpq_device.models.cache import Models
from hpq_device.store import events, generations, samples
from hpq_device.store.database import Connection, fact, set_fact
from hpq_edge.errors import BusyError, UserError
from hpq_edge.job import MIN_SAMPLES
from hpq_edge.settings import Settings
from hpq_edge.system import return_freed_memory

QUIET_SCENE_SECONDS = 60.0  # after this, a scene that was never learned gets a round with what little it has
REPEAT_SECONDS = 60.0
MAX_REPEAT_SECONDS = 24 * 3600.0
CLUSTER_RETRY_SECONDS = 10.0
FIRST_RETRY_SECONDS = 30.0
MAX_RETRY_SECONDS = 6 * 3600.0
log = logging.getLogger(__name__)


class RoundScheduler:
    def __init__(self, models: Models, db: Connection, settings: Settings) -> None:
        self.models, self.state, self.db, self.settings = models, models.state, db, settings
        self.progress: tuple[str, float] | None = None
        self._worker, self._stop = ThreadPoolExecutor(1, "round"), threading.Event()
        self._worker.submit(lambda: self.state.db)  # the daemon takes all the file handles that it needs at its start
        self._running: Future[None] | None = None
        self._retiring: list[int] = []  # while the running job is the bridge's, not a round
        self._considered: tuple[int | None, int | None] | None = None  # the generations when retirement last was
        self._started = self._rested = 0.0
        self._quiet_since = math.inf
        self._failures = self._repeats = self._newest_sample = 0
        self._had_last_call = self._wanted = self._delayed = False

    def request(self) -> None:
        """A round as soon as possible, whether or not one is due. For any thread."""
        if self.progress:
            raise BusyError("A round is running already; wait for its end.")
        if (waiting := samples.waiting_after(self.state.db, 0)) < MIN_SAMPLES:
            raise BusyError(f"A round needs {MIN_SAMPLES} new pictures, and there are {waiting}; wait for more.")
        self._wanted = True

    def step(self, last_call: bool) -> bool:
        """True while a job runs or is owed. At the `last_call`, whatever is waiting gets one more round at once."""
        if (running := self._running) and running.done():
            try:
                self._finish(running)
            finally:
                self._release()
        if self._running:
            return True
        now = generations.live(self.db), generations.latest(self.db)
        retiring = retirement.due(self.models, self.db, self.settings.daemon) if now != self._considered else []
        if not retiring:
            self._considered = now
            if not (self._wanted or (self.settings.daemon.train and self._due(last_call))):
                return False
        self.db.commit()  # the worker reads through a connection of its own
        if self.state.try_round_lock():
            self._newest_sample = self.db.execute("SELECT max(id) FROM samples").fetchone()[0]
            self._started, self.progress = time.monotonic(), ("starting", 0)
            self._retiring, self._considered = retiring, now
            if not retiring:
                self._had_last_call, self._wanted = last_call, False
            self._running = self._worker.submit(self._bridge if retiring else self._run)
        return True

    def cancel(self) -> None:
        """An unfinished round's pool stays for the next."""
        if self._running:
            self._stop.set()
            wait([self._running])
            self._stop.clear()
            self._considered, self._had_last_call = None, False
            self._release()

    def _due(self, last_call: bool) -> bool:
        # Samples that the gate has refused stay in the pool, but only new ones earn another try.
        tried, now = fact(self.db, "tried_through", 0), time.monotonic()
        waiting = samples.waiting_after(self.db, tried)
        if waiting < MIN_SAMPLES:
            self._quiet_since = math.inf
            return False
        self._quiet_since = min(self._quiet_since, now)
        if last_call:
            return not self._had_last_call
        if now < self._rested:
            return False
        if self._delayed:
            return True
        enough = waiting >= min(self.settings.daemon.round_samples, self.settings.daemon.pool_size)
        if samples.most_waiting_in_unlearned_scene(self.db, tried) >= MIN_SAMPLES:
            self._repeats = 0
            return enough or now - self._quiet_since > QUIET_SCENE_SECONDS
        # A busy scene never runs out of new pictures, but each further round on it teaches less.
        return enough and now - self._quiet_since > min(_doubled(REPEAT_SECONDS, self._repeats), MAX_REPEAT_SECONDS)

    def _run(self) -> None:
        reach_cluster(self.settings.training.trainer)
        material = samples.read(self.state.db, pool=True)
        folder = jobs.prepare(self.state, "round", self.settings, material, started=self._started)
        run_in_child(folder, self._report, self._stop, background=True)

    def _bridge(self) -> None:
        retirement.build_bridge(self.models, self._retiring, self._report)

    def _report(self, stage: str, done: float) -> None:
        if self._stop.is_set():
            raise UserError("The job was stopped before its end.")
        self.progress = (stage, done)

    def _finish(self, running: Future[None]) -> None:
        rest = (time.monotonic() - self._started) * (1 / self.settings.daemon.training_share - 1)
        retry = min(_doubled(FIRST_RETRY_SECONDS, self._failures), MAX_RETRY_SECONDS)
        if self._retiring:
            if error := running.exception():
                log.warning("Old generations could not be retired (%s); the next round tries again.", error)
            else:
                retirement.retire(self.state, self.db, self._retiring)
            return_freed_memory()
            return
        # Counted as a failure until it is stored, since storing can fail too.
        self._rested, self._failures = time.monotonic() + max(rest, retry), self._failures + 1
        try:
            running.result()
        except BusyError as error:  # the round is only delayed
            if not self._delayed:
                events.record(self.db, "round_delayed", reason=str(error))
            self._rested, self._failures = time.monotonic() + CLUSTER_RETRY_SECONDS, self._failures - 1
        except (UserError, OSError, sqlite3.OperationalError) as error:
            events.record(self.db, "round_failed", reason=str(error))
        else:
            set_fact(self.db, "tried_through", self._newest_sample)
            jobs.store(self.state, self.db)
            self._rested, self._failures, self._repeats = time.monotonic() + rest, 0, self._repeats + 1
        self._delayed = isinstance(running.exception(), BusyError)

    def _release(self) -> None:
        jobs.discard(self.state)
        self.state.round_lock.release()
        self._running, self.progress, self._quiet_since = None, None, math.inf


def _doubled(seconds: float, times: int) -> float:
    return seconds * 2 ** min(times, 30)

"""Starts the daemon's rounds: by need, one at a time, and within a share of the machine's time."""

import math
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

from hpq_device.rounds import jobs
from hpq_device.rounds.child import run_in_child
from hpq_device.state import events, samples
from hpq_device.state.database import Connection, fact, set_fact
from hpq_device.state.folder import State
from hpq_edge.errors import UserError
from hpq_edge.job import MIN_SAMPLES
from hpq_edge.settings import Settings

QUIET_SCENE_SECONDS = 60.0  # after this, a scene that was never learned gets a round with what little it has
REPEAT_SECONDS = 60.0
MAX_REPEAT_SECONDS = 24 * 3600.0
FIRST_RETRY_SECONDS = 30.0
MAX_RETRY_SECONDS = 6 * 3600.0


class RoundScheduler:
    def __init__(self, state: State, db: Connection, settings: Settings, stop: threading.Event) -> None:
        self.state, self.db, self.settings, self.stop = state, db, settings, stop
        self.progress: tuple[str, float] | None = None
        self._worker = ThreadPoolExecutor(1, "round")
        self._running: Future[None] | None = None
        self._started = self._rested = 0.0
        self._quiet_since = math.inf
        self._failures = self._repeats = self._newest_sample = 0
        self._had_last_call = False

    def step(self, last_call: bool) -> bool:
        """True while a round runs or is owed. At the `last_call`, whatever is waiting gets one more at once."""
        if self._running and self._running.done():
            self._finish(self._running)
        if self._running:
            return True
        if not self.settings.daemon.train or not self._due(last_call):
            return False
        if self.state.try_round_lock():
            self.db.commit()  # the worker reads through a connection of its own
            self._newest_sample = self.db.execute("SELECT max(id) FROM samples").fetchone()[0]
            self._started, self.progress = time.monotonic(), ("starting", 0)
            self._running, self._had_last_call = self._worker.submit(self._run), last_call
        return True

    def close(self) -> None:
        """After `stop` is set. An unfinished round's pool stays for the next start."""
        self._worker.shutdown()
        self.state.round_lock.release()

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
        enough = waiting >= min(self.settings.daemon.round_samples, self.settings.daemon.pool_size)
        if samples.most_waiting_in_unlearned_scene(self.db, tried) >= MIN_SAMPLES:
            self._repeats = 0
            return enough or now - self._quiet_since > QUIET_SCENE_SECONDS
        # A busy scene never runs out of new pictures, but each further round on it teaches less.
        return enough and now - self._quiet_since > min(_doubled(REPEAT_SECONDS, self._repeats), MAX_REPEAT_SECONDS)

    def _run(self) -> None:
        material = samples.read(self.state.db, pool=True)
        folder = jobs.prepare(self.state, "round", self.settings, material, started=self._started)
        run_in_child(folder, self._report, self.stop, background=True)

    def _report(self, stage: str, done: float) -> None:
        self.progress = (stage, done)

    def _finish(self, running: Future[None]) -> None:
        rest = (time.monotonic() - self._started) * (1 / self.settings.daemon.training_share - 1)
        try:
            running.result()
        except (UserError, OSError) as error:
            events.record(self.db, "round_failed", reason=str(error))
            rest = max(rest, min(_doubled(FIRST_RETRY_SECONDS, self._failures), MAX_RETRY_SECONDS))
            self._failures += 1
        else:
            set_fact(self.db, "tried_through", self._newest_sample)
            jobs.store(self.state, self.db)
            self._failures, self._repeats = 0, self._repeats + 1
        self.state.round_lock.release()
        self._running, self.progress, self._quiet_since = None, None, math.inf
        self._rested = time.monotonic() + rest


def _doubled(seconds: float, times: int) -> float:
    return seconds * 2 ** min(times, 30)

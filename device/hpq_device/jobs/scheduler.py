"""Starts the daemon's jobs: it asks the database what waits, the policy what is due, and the runner to run it."""

import time
from typing import NamedTuple

from hpq_device.jobs import policy, retirement
from hpq_device.jobs.policy import Backlog, History, Work
from hpq_device.jobs.refresh import RefreshJob
from hpq_device.jobs.round_job import RoundJob
from hpq_device.jobs.runner import JobRunner
from hpq_device.models.cache import Models
from hpq_device.store import facts, generations, refresh_progress, samples
from hpq_device.store.database import Connection
from hpq_device.store.facts import Fact
from hpq_edge import system
from hpq_edge.errors import BusyError
from hpq_edge.job import MIN_SAMPLES
from hpq_edge.settings import Settings

LONG_ROUND_BYTES = 3_300_000_000  # of free memory: a little over the trainer's peak with the default settings


class _Running(NamedTuple):
    """The work that the runner has, apart from a retirement, which is too short to count."""

    work: Work
    job: RoundJob | RefreshJob
    started: float
    is_last_call: bool


class Scheduler:
    """The daemon's background work. Retirements come first, since they are short and free the disk."""

    def __init__(self, models: Models, db: Connection, settings: Settings, once: bool) -> None:
        self.runner = JobRunner(models.state, db)
        self._models = models
        self._db = db
        self._settings = settings
        self._once = once
        self._history = History(rests_until=time.monotonic())
        self._running: _Running | None = None
        self._is_round_requested = False
        self._retirement_checked_for: tuple[int | None, int | None] | None = None  # the live and latest generations
        self._refresh_failed_for: int | None = None  # a generation

    def request_round(self) -> None:
        """Asks for a round as soon as possible, whether or not one is due. Any thread may call it."""
        running = self._running
        if running and running.work != "refresh":
            raise BusyError("A round is running already; wait for its end.")
        waiting = samples.waiting_after(self._models.state.db, 0)
        if waiting < MIN_SAMPLES:
            raise BusyError(f"A round needs {MIN_SAMPLES} new pictures, and there are {waiting}; wait for more.")
        self._is_round_requested = True

    def finish_job(self) -> bool:
        """Finishes the running job if it is done. True if that was a round, which has changed the pool."""
        self.runner.finish_if_done()
        if self._running is None or self.runner.is_busy:
            return False
        work, job, started, was_last_call = self._running
        self._running = None
        now, settings = time.monotonic(), self._settings.daemon
        if isinstance(job, RefreshJob):
            self._history = policy.after_refresh(self._history, started, now, settings)
            if job.has_failed:
                self._refresh_failed_for = generations.live(self._db)
        elif work == "long round":
            self._history = policy.after_long_round(self._history, started, now, settings)
        else:
            self._history = policy.after_round(self._history, job.ending, started, now, was_last_call, settings)
        return work != "refresh"

    def start_job(self, is_last_call: bool) -> bool:
        """Starts whatever is due. True while a job runs or is owed."""
        return self.runner.is_busy or self._start_retirement() or self._start_work(is_last_call)

    def _start_retirement(self) -> bool:
        present = generations.live(self._db), generations.latest(self._db)
        if present == self._retirement_checked_for:
            return False
        due = retirement.due(self._models, self._db, self._settings.daemon)
        if not due or self.runner.start(retirement.RetirementJob(self._models, due)):
            self._retirement_checked_for = present
        return bool(due)

    def _start_work(self, is_last_call: bool) -> bool:
        backlog, now = self._backlog(is_last_call), time.monotonic()
        self._history = policy.noting(self._history, backlog, now)
        is_requested = self._is_round_requested
        work = "round" if is_requested else policy.due(self._history, backlog, now, self._settings.daemon)
        if work is None:
            return False
        job = self._job_for(work)
        if self.runner.start(job):
            self._running = _Running(work, job, now, is_last_call)
            if is_requested:
                self._is_round_requested = False
        return True

    def _job_for(self, work: Work) -> RoundJob | RefreshJob:
        if work == "refresh":
            return RefreshJob(self._models)
        settings = self._settings
        if work == "long round":
            settings = Settings({"minutes": policy.LONG_ROUND_SECONDS / 60, **settings.chosen}, scope="backbone")
        return RoundJob(self._models.state, self._db, settings, self._history.is_delayed)

    def _backlog(self, is_last_call: bool) -> Backlog:
        db = self._db
        tried = facts.count(db, Fact.TRIED_THROUGH)
        waiting = samples.waiting_after(db, tried)
        return Backlog(
            samples=waiting,
            most_in_unlearned_scene=samples.most_waiting_in_unlearned_scene(db, tried) if waiting >= MIN_SAMPLES else 0,
            has_last_call=self._once,
            is_last_call=is_last_call,
            needs_refresh=refresh_progress.is_owed(db) and generations.live(db) != self._refresh_failed_for,
            samples_for_backbone=self._samples_for_backbone(),
        )

    def _samples_for_backbone(self) -> int:
        training = self._settings.training
        if training.scope != "auto" or generations.pinned(self._db) is not None:
            return 0
        if training.trainer == "local" and system.available_memory() < LONG_ROUND_BYTES:
            return 0
        # Each sample that joins the pool takes the next id.
        return samples.newest_id(self._db) - facts.count(self._db, Fact.BACKBONE_THROUGH)

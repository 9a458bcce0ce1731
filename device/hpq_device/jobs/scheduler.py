"""Starts the daemon's jobs: it asks the database what waits, the policy what is due, and the runner to run it."""

import threading
import time

from hpq_device.jobs import policy, retirement, rounds
from hpq_device.jobs.policy import Backlog, Ending, History
from hpq_device.jobs.runner import JobRunner
from hpq_device.jobs.trainer import reach_cluster, run_trainer
from hpq_device.models.cache import Models
from hpq_device.store import events, facts, generations, samples
from hpq_device.store.database import WRITE_ERRORS, Connection
from hpq_device.store.facts import Fact
from hpq_device.store.folder import State
from hpq_edge.errors import BusyError, StoppedError, UserError
from hpq_edge.job import MIN_SAMPLES, Progress
from hpq_edge.settings import Settings


class RoundJob:
    """A round on the pool and the replay buffer. `ending` is set once it has finished."""

    def __init__(self, state: State, db: Connection, settings: Settings, is_last_call: bool, was_delayed: bool) -> None:
        self.started = time.monotonic()
        self.is_last_call = is_last_call
        self.ending: Ending | None = None
        self._state = state
        self._settings = settings
        self._was_delayed = was_delayed
        self._newest_sample = samples.newest_id(db)

    def run(self, progress: Progress, stop: threading.Event) -> None:
        reach_cluster(self._settings.training.trainer)
        material = samples.read(self._state.db, pool=True)
        folder = rounds.prepare(self._state, "round", self._settings, material, started=self.started)
        run_trainer(folder, progress, stop, background=True)

    def finish(self, db: Connection, error: BaseException | None) -> None:
        self.ending = "failed"  # until it is stored, since storing can fail too
        if isinstance(error, StoppedError) or (error is None and rounds.is_withdrawn(self._state)):
            self.ending = "withdrawn"
        elif isinstance(error, BusyError):
            self.ending = "delayed"
            if not self._was_delayed:
                events.record(db, "round_delayed", reason=str(error))
        elif isinstance(error, (UserError, *WRITE_ERRORS)):
            events.record(db, "round_failed", reason=str(error))
        elif error:
            raise error
        else:
            facts.put(db, Fact.TRIED_THROUGH, self._newest_sample)
            rounds.store(self._state, db)
            self.ending = "judged"


class Scheduler:
    """The daemon's background work. Retirements come before rounds, since they are short and free the disk."""

    def __init__(self, models: Models, db: Connection, settings: Settings) -> None:
        self.runner = JobRunner(models.state, db)
        self._models = models
        self._db = db
        self._settings = settings
        self._history = History()
        self._round: RoundJob | None = None
        self._is_round_requested = False
        self._retirement_checked_for: tuple[int | None, int | None] | None = None  # the live and latest generations

    def request_round(self) -> None:
        """Asks for a round as soon as possible, whether or not one is due. Any thread may call it."""
        if self._round:
            raise BusyError("A round is running already; wait for its end.")
        waiting = samples.waiting_after(self._models.state.db, 0)
        if waiting < MIN_SAMPLES:
            raise BusyError(f"A round needs {MIN_SAMPLES} new pictures, and there are {waiting}; wait for more.")
        self._is_round_requested = True

    def finish_job(self) -> bool:
        """Finishes the running job if it is done. True if that was a round, which has changed the pool."""
        self.runner.finish_if_done()
        job = self._round
        if job is None or job.ending is None:
            return False
        now = time.monotonic()
        self._history = policy.after_round(
            self._history, job.ending, job.started, now, job.is_last_call, self._settings.daemon
        )
        self._round = None
        return True

    def start_job(self, is_last_call: bool) -> bool:
        """Starts whatever is due. True while a job runs or is owed."""
        return self.runner.is_busy or self._start_retirement() or self._start_round(is_last_call)

    def _start_retirement(self) -> bool:
        present = generations.live(self._db), generations.latest(self._db)
        if present == self._retirement_checked_for:
            return False
        due = retirement.due(self._models, self._db, self._settings.daemon)
        if not due or self.runner.start(retirement.RetirementJob(self._models, due)):
            self._retirement_checked_for = present
        return bool(due)

    def _start_round(self, is_last_call: bool) -> bool:
        if not (self._is_round_requested or self._is_round_due(is_last_call)):
            return False
        job = RoundJob(self._models.state, self._db, self._settings, is_last_call, self._history.is_delayed)
        if self.runner.start(job):
            self._round = job
            self._is_round_requested = False
        return True

    def _is_round_due(self, is_last_call: bool) -> bool:
        tried, now = facts.count(self._db, Fact.TRIED_THROUGH), time.monotonic()
        waiting = samples.waiting_after(self._db, tried)
        unlearned = samples.most_waiting_in_unlearned_scene(self._db, tried) if waiting >= MIN_SAMPLES else 0
        backlog = Backlog(waiting, unlearned, is_last_call)
        self._history = policy.noting(self._history, backlog, now)
        return policy.is_round_due(self._history, backlog, now, self._settings.daemon)

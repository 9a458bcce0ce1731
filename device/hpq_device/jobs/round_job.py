"""A round as one of the daemon's background jobs."""

import threading
import time

from hpq_device.jobs import rounds
from hpq_device.jobs.material import stored_samples
from hpq_device.jobs.policy import Ending
from hpq_device.jobs.trainer import reach_cluster, run_trainer
from hpq_device.store import events, facts, samples
from hpq_device.store.database import WRITE_ERRORS, Connection
from hpq_device.store.facts import Fact
from hpq_device.store.folder import State
from hpq_edge.errors import BusyError, StoppedError, UserError
from hpq_edge.job import Progress
from hpq_edge.settings import Settings


class RoundJob:
    """A round on the pool, the replay buffer and the archive's pictures. `ending` says how it finished."""

    def __init__(self, state: State, db: Connection, settings: Settings, was_delayed: bool) -> None:
        self.ending: Ending = "failed"  # until it is stored, since storing can fail too
        self._state = state
        self._settings = settings
        self._was_delayed = was_delayed
        self._newest_sample = samples.newest_id(db)

    def run(self, progress: Progress, stop: threading.Event) -> None:
        started = time.monotonic()
        reach_cluster(self._settings.training.trainer)
        material = stored_samples(self._state.db, self._settings.training, pool=True)
        folder = rounds.prepare(self._state, "round", self._settings, material, started=started)
        run_trainer(folder, progress, stop, background=True)

    def finish(self, db: Connection, error: BaseException | None) -> None:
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
            if "backbone_steps" in rounds.store(self._state, db).measures:
                facts.put(db, Fact.BACKBONE_THROUGH, self._newest_sample)
            self.ending = "judged"

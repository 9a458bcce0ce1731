"""The daemon's loop. It is the state folder's only writer, and never imports torch."""

import logging
import math
import threading
import time
from collections.abc import Callable

import msgspec

from hpq_device.capture.readers import ReaderOptions
from hpq_device.capture.sources import Source
from hpq_device.daemon import inbox
from hpq_device.daemon.changes import SamplesChanged
from hpq_device.daemon.disk_guard import DiskGuard
from hpq_device.daemon.streams import Streams
from hpq_device.jobs.scheduler import Scheduler
from hpq_device.models.cache import Models
from hpq_device.models.live import LiveModel
from hpq_device.records import DOWN, Activity, Frame
from hpq_device.store import events, facts
from hpq_device.store.database import WRITE_ERRORS, Connection
from hpq_device.store.facts import Fact
from hpq_edge import system
from hpq_edge.bundle import Manifest
from hpq_edge.settings import Settings

COMMIT_SECONDS = 0.5
STILL_COMMIT_SECONDS = 2.0  # a still picture is in no hurry, and each commit wears a card
STUCK_SECONDS = 60.0
ATTEMPTS_UNDER_ONCE = 5  # at writing to a failing disk, since someone waits for the end
log = logging.getLogger(__name__)


class Daemon:
    """Takes frames, commits them, and between commits serves the inbox and the background jobs.

    It is also the `DaemonView` that the server is given.
    """

    def __init__(
        self, models: Models, db: Connection, sources: list[Source], settings: Settings, once: bool, url: str
    ) -> None:
        """The sources must be registered as streams."""
        self.models = models
        self._state = models.state
        self._db = db
        self._once = once
        self._url = url
        self._last_logged_event = events.last_id(db)
        self._wake = threading.Event()
        self._live = LiveModel(models, db)
        names = frozenset(source.name for source in sources)
        options = ReaderOptions(self._state, settings.daemon, once, self._wake, names)
        self._streams = Streams(db, sources, options, self._live.encoder)
        self._jobs = Scheduler(models, db, settings, once)
        budget = settings.daemon.archive_megabytes * 1e6
        self._disk = DiskGuard(self._state, db, budget, ATTEMPTS_UNDER_ONCE if once else math.inf)
        self._notes: dict[Fact, int | str] = {}
        self._is_stopping = False
        self._last_turn = time.monotonic()

    def run(self, after_turn: Callable[[], None]) -> None:
        """Returns after `stop`, or under `once` when all is done."""
        self._streams.start()
        system.tell_systemd("READY=1")
        try:
            self._guarded(self._commit)
            while not self._is_stopping:
                self._guarded(self._turn)
                self._report_alive()
                after_turn()
        finally:
            system.tell_systemd("STOPPING=1")
            self._streams.stop()
            self._jobs.runner.cancel()
        if not self._disk.trouble:
            self._streams.finish()
            self._commit()
        self._streams.raise_failure()

    def stop(self) -> None:
        """Safe in a signal handler, since it takes no lock."""
        self._is_stopping = True

    def _turn(self) -> None:
        self._take_frames()
        self._commit()
        inbox.serve(self._state, self._db, self._streams.take_effect)
        if self._jobs.finish_job():
            self._streams.take_effect(SamplesChanged())
        is_last_call = self._streams.is_last_call
        is_busy = not self._is_stopping and self._jobs.start_job(is_last_call)
        self._db.commit()
        if self._live.update():
            self._streams.use(self._live.encoder)
            system.return_freed_memory()
        self._log_events()
        if self._once and is_last_call and not is_busy:
            self.stop()

    def _take_frames(self) -> None:
        """Takes frames until it is time to commit."""
        began, frames, repeats = time.monotonic(), 0, 0
        while not self._is_stopping:
            age = time.monotonic() - began
            if age >= COMMIT_SECONDS:
                is_still = frames > 0 and repeats == frames
                if not is_still or age >= STILL_COMMIT_SECONDS or self._is_commit_awaited():
                    return
            self._wake.wait(COMMIT_SECONDS - age % COMMIT_SECONDS)
            self._wake.clear()
            taken = self._streams.take()
            frames += taken.frames
            repeats += taken.repeats
            if self._streams.have_all_failed:
                self.stop()
            if taken.has_stream_ended:
                return

    def _is_commit_awaited(self) -> bool:
        has_new_event = events.last_id(self._db) > self._last_logged_event
        return has_new_event or self._jobs.runner.is_busy or bool(inbox.waiting(self._state))

    def _commit(self) -> None:
        self._streams.save()
        self._disk.make_room()
        self.note(Fact.ACTIVITY, msgspec.json.encode(self.activity()).decode())
        self.note(Fact.PROVIDER, self._live.encoder.provider)
        for fact, value in self._notes.copy().items():
            facts.update(self._db, fact, value)
        self._db.commit()
        self._streams.note_commit()

    def _guarded(self, work: Callable[[], None]) -> None:
        """If a write fails, waits until the disk takes writes, and goes on from what was committed."""

        def should_go_on() -> bool:
            self._report_alive()
            return not self._is_stopping

        try:
            work()
        except WRITE_ERRORS as error:
            self._disk.wait_until_writable(error, should_go_on, self._streams.start_afresh)

    def _log_events(self) -> None:
        for event in events.after(self._db, self._last_logged_event):
            log.info("%s", event.text)
            self._last_logged_event = event.id

    def _report_alive(self) -> None:
        self._last_turn = time.monotonic()
        system.tell_systemd("WATCHDOG=1")

    # The `DaemonView`.

    @property
    def live_manifest(self) -> Manifest:
        return self._live.encoder.manifest

    @property
    def provider(self) -> str:
        return self._live.encoder.provider

    def activity(self) -> Activity:
        streams = self._streams.activity()
        down = [name for name, stream in streams.items() if stream.condition in DOWN]
        problem = self._disk.trouble
        if not problem and time.monotonic() - self._last_turn > STUCK_SECONDS:
            problem = "The daemon's loop is stuck; restart it."
        if not problem and down:
            problem = f"No frames are coming from {', '.join(down)}."
        return Activity(self._url, self._jobs.runner.progress, streams, problem)

    def newest_frame(self, stream: str) -> Frame | None:
        return self._streams.newest_frame(stream)

    def request_round(self) -> None:
        self._jobs.request_round()

    def note(self, fact: Fact, value: int | str) -> None:
        self._notes[fact] = value

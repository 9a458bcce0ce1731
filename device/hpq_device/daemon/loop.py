"""The daemon's loop. It is the state folder's only writer, and never imports torch."""

import contextlib
import functools
import json
import logging
import sqlite3
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hpq_device.analysis.pool import Pool
from hpq_device.analysis.watcher import Watches
from hpq_device.capture.frame import Frame
from hpq_device.capture.reader import DOWN, Reading, StreamReader
from hpq_device.capture.sources import Source
from hpq_device.daemon import changes
from hpq_device.daemon.ingest import Ingest
from hpq_device.jobs.scheduler import RoundScheduler
from hpq_device.models import engines
from hpq_device.models.cache import Models
from hpq_device.models.health import fall_back
from hpq_device.store import events, generations, streams
from hpq_device.store.budget import evict
from hpq_device.store.database import Connection, add_to_fact, fact, set_fact
from hpq_device.store.space import SPARED_CODE_BYTES, Space
from hpq_edge import system
from hpq_edge.encoder import Encoder
from hpq_edge.errors import UserError
from hpq_edge.settings import Settings

COMMIT_SECONDS, STILL_COMMIT_SECONDS = 0.5, 2.0
RETRY_SECONDS = 1.0
STUCK_SECONDS = 60.0
ATTEMPTS_UNDER_ONCE = 5
WRITE_ERRORS = (sqlite3.OperationalError, OSError)
log = logging.getLogger(__name__)


class Daemon:
    def __init__(
        self, models: Models, db: Connection, sources: list[Source], settings: Settings, once: bool, url: str
    ) -> None:
        self.state, self.models, self.db, self.settings, self.url = models.state, models, db, settings, url
        self._told = events.last_event_id(db)
        self._building: subprocess.Popen[bytes] | None = None
        self.encoder = self._live_encoder()
        self.reading = Reading(
            self.encoder.size, settings.daemon.fps, once, settings.daemon.every_frame, threading.Event()
        )
        self.rounds = RoundScheduler(models, db, settings)
        self.notes: dict[str, Any] = {}  # facts that other threads want stored
        self.space = Space(self.state)
        self.readers: dict[str, StreamReader] = {}
        for source in sources:
            name = streams.register(db, source)
            if name in self.readers:
                raise UserError(f"Two streams are called {name}; give each a name of its own, as in --stream door=SRC.")
            self.readers[name] = self._reader(name, source)
        self._open = set(self.readers)  # the streams whose end has not been dealt with
        self._trouble: str | None = None  # why nothing can be written
        self._stopping, self._turned = False, time.monotonic()
        self._taken = self._dropped = 0  # live frames since the last commit, and lost ones that are not yet counted
        self._stored, self._attempts = fact(db, "frames"), 0  # frames, and tries at writing since they last grew
        self._resume_from_database()
        with contextlib.suppress(*WRITE_ERRORS):  # the loop meets it again, and knows what to do
            self._commit()

    def stop(self) -> None:
        """Safe in a signal handler, since it takes no lock."""
        self._stopping = True

    def activity(self) -> dict[str, Any]:
        """For any thread."""
        stage = self.rounds.progress
        conditions = {name: reader.condition for name, reader in self.readers.items()}
        down = [name for name, condition in conditions.items() if condition in DOWN]
        stuck = "The daemon's loop is stuck; restart it." if time.monotonic() - self._turned > STUCK_SECONDS else None
        return {
            "url": self.url,
            "training": stage and {"stage": stage[0], "done": round(stage[1], 2)},
            "streams": conditions,
            "problem": self._trouble or stuck or (f"No frames are coming from {', '.join(down)}." if down else None),
        }

    def run(self, after_turn: Callable[[], None]) -> None:
        for reader in self.readers.values():
            reader.start()
        system.tell_systemd("READY=1")
        try:
            while not self._stopping:
                try:
                    self._turn()
                except WRITE_ERRORS as error:
                    self._recover(error)
                self._alive()
                after_turn()
        finally:
            system.tell_systemd("STOPPING=1")
            for reader in self.readers.values():
                reader.stop()
            self.rounds.cancel()
            for reader in self.readers.values():
                reader.join(0.5)  # so that its decoder is gone before this process is
        if not self._trouble:
            self._take_frames()
            for ingest in self.ingests.values():
                ingest.scenes.settle_all()
            self._commit()
        if failure := next((reader.error for reader in self.readers.values() if reader.error), None):
            raise failure

    def _turn(self) -> None:
        """Takes frames until it is time to commit. A still picture is in no hurry, and each commit wears a card."""
        began, ended, repeats = time.monotonic(), list[str](), set[bool]()
        while not (ended or self._stopping):
            age = time.monotonic() - began
            if age >= STILL_COMMIT_SECONDS or (age >= COMMIT_SECONDS and (repeats != {True} or self._awaited())):
                break
            self.reading.wake.wait(COMMIT_SECONDS - age % COMMIT_SECONDS)
            self.reading.wake.clear()
            repeats.update(frame.repeat for frame in self._take_frames())
            ended = [name for name in self._open if self.readers[name].drained]
        for name in ended:
            self._close_stream(name)
        for ingest in self.ingests.values():
            ingest.notice_pause()
        self._commit()
        self._housekeep()

    def _awaited(self) -> bool:
        """Whether a round, a command or an event needs the end of this turn."""
        return bool(self.rounds.progress or changes.waiting(self.state) or events.last_event_id(self.db) > self._told)

    def _take_frames(self) -> list[Frame]:
        taken = []
        for name, reader in self.readers.items():
            frames, dropped = reader.take()
            self._taken, self._dropped = self._taken + len(frames) * reader.live, self._dropped + dropped
            if frames:
                self.ingests[name].add(frames)
            taken += frames
        return taken

    def _close_stream(self, name: str) -> None:
        self._open.remove(name)
        self.ingests[name].scenes.settle_all()
        if all(reader.error for reader in self.readers.values()):
            self.stop()
        elif error := self.readers[name].error:
            log.error("The stream %s stopped: %s", name, error)
        elif not self.reading.once:
            log.info("The stream %s has ended; the server stays up until you press Ctrl-C.", name)

    def _commit(self) -> None:
        for ingest in self.ingests.values():
            ingest.archive.save()
        self.space.check(fact(self.db, "archive_bytes", 0))
        self._evict()
        if self._dropped:
            add_to_fact(self.db, "dropped", self._dropped)
        for name, value in {
            **self.notes,
            "daemon": json.dumps(self.activity()),
            "provider": self.encoder.provider,
        }.items():
            if fact(self.db, name) != value:  # an idle daemon writes nothing
                set_fact(self.db, name, value)
        self.db.commit()
        self._taken = self._dropped = 0
        if self._stored != (stored := fact(self.db, "frames")):
            self._stored, self._attempts = stored, 0

    def _evict(self) -> None:
        evict(self.db, self.settings.daemon.archive_megabytes * 1e6)
        evict(self.db, self.space.cap, SPARED_CODE_BYTES)

    def _housekeep(self) -> None:
        over = len(self._open) < len(self.readers) and all(self.readers[name].live for name in self._open)
        last_call = over and (self.reading.once or not self._open)
        encoder, before = self.encoder, {name: fact(self.db, name) for name in ("rounds", "deletions", "watch_changes")}
        changes.serve(self.state, self.db, self.rounds)
        busy = not self._stopping and self.rounds.step(last_call)
        self.db.commit()
        changed = {name for name, value in before.items() if fact(self.db, name) != value}
        if "deletions" in changed:
            self._resume_from_database()
        elif "rounds" in changed:
            self.pool.recount()
        if engine_built := self._building and self._building.poll() == 0:
            self._building = None
            self.models.unload()
        if engine_built or generations.live(self.db) != self.encoder.generation:
            self.encoder = self._live_encoder()
            for ingest in self.ingests.values():
                ingest.use(self.encoder)
            system.return_freed_memory()
        if self.encoder is not encoder or "watch_changes" in changed:
            watches = Watches(self.db, self.encoder)
            for ingest in self.ingests.values():
                ingest.watcher.use(watches)
        for event in events.events_after(self.db, self._told):
            log.info("%s", event["text"])
            self._told = event["id"]
        if self.reading.once and last_call and not busy:
            self.stop()

    def _live_encoder(self) -> Encoder:
        with self.db:
            fall_back(self.state, self.db)
        encoder = self.models.encoder()
        folder = self.state.generation(encoder.generation)
        if self.models.tensorrt and encoder.manifest.precision != "int8" and not engines.built(folder):
            if self._building:
                self._building.kill()
            self._building = engines.start_building(folder)
        return encoder

    def _reader(self, name: str, source: Source) -> StreamReader:
        stored = functools.partial(streams.stored_of_file, self.state, name)
        return StreamReader(name, source, self.reading, streams.frames_of(self.db, name), stored)

    def _resume_from_database(self) -> None:
        """Forgets all that is held in memory about what was stored."""
        self.pool = Pool(self.db, self.settings.daemon.pool_size)
        shared = self.pool, self.encoder, Watches(self.db, self.encoder), self.settings.daemon
        self.ingests = {name: Ingest(self.db, name, *shared) for name in self.readers}

    def _recover(self, error: Exception) -> None:
        """Waits until the disk takes writes. Live frames are dropped meanwhile, and files go on where they were."""
        self._trouble = f"{self.state.path} cannot be written ({error}); free some space, or make the disk writable."
        log.error("%s Serving goes on, and storing resumes by itself.", self._trouble)
        self._dropped += self._taken
        self._taken = 0
        rewound = [reader for reader in self.readers.values() if not reader.live]
        for reader in rewound:
            reader.stop()
        while True:
            self._attempts += 1
            if self.reading.once and self._attempts > ATTEMPTS_UNDER_ONCE:
                raise UserError(self._trouble)
            time.sleep(RETRY_SECONDS * (self._attempts > 1))
            if self._stopping:
                return
            self._alive()
            if self._try_writing():
                break
        self._resume_from_database()
        for old in rewound:
            self.readers[old.stream] = self._reader(old.stream, old.source)
            self.readers[old.stream].start()
            self._open.add(old.stream)
        self._trouble = None
        log.info("Storing has resumed.")

    def _try_writing(self) -> bool:
        with contextlib.suppress(*WRITE_ERRORS):
            self.db.rollback()
            self.space.give_way(fact(self.db, "archive_bytes", 0))
            self.db.execute("PRAGMA wal_checkpoint(RESTART)")
            with self.db:
                self._evict()
                for name, reader in self.readers.items():  # the roll-back may have taken its row
                    streams.register(self.db, replace(reader.source, name=name, named=True))
                add_to_fact(self.db, "recoveries", 1)
            return True
        return False

    def _alive(self) -> None:
        self._turned = time.monotonic()
        system.tell_systemd("WATCHDOG=1")

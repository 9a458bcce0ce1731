"""The daemon's loop. It is the state folder's only writer, and never imports torch."""

import functools
import json
import logging
import threading
import time
from collections.abc import Callable

from hpq_device import changes
from hpq_device.archive.budget import evict
from hpq_device.ingest import Ingest
from hpq_device.models import Models
from hpq_device.rounds.scheduler import RoundScheduler
from hpq_device.scenes.pool import Pool
from hpq_device.state import events, generations, streams
from hpq_device.state.database import Connection, add_to_fact, fact, set_fact
from hpq_device.streams.reader import Reading, StreamReader
from hpq_device.streams.sources import Source
from hpq_edge.errors import UserError
from hpq_edge.settings import Settings

COMMIT_SECONDS = 0.5
log = logging.getLogger(__name__)


class Daemon:
    def __init__(
        self, models: Models, db: Connection, sources: list[Source], settings: Settings, once: bool, url: str
    ) -> None:
        self.state, self.models, self.db, self.settings, self.url = models.state, models, db, settings, url
        self.encoder = models.encoder()
        self.reading = Reading(self.encoder.size, settings.daemon.fps, once, threading.Event(), threading.Event())
        self.pool = Pool(db, settings.daemon.pool_size)
        self.rounds = RoundScheduler(self.state, db, settings, self.reading.stop)
        self.ingests: dict[StreamReader, Ingest] = {}
        for source in sources:
            name = streams.register(db, source)
            if any(reader.stream == name for reader in self.ingests):
                raise UserError(f"Two streams are called {name}; give each a name of its own, as in --stream door=SRC.")
            ingest = Ingest(db, name, self.pool, self.encoder, settings.daemon.every_frame)
            stored = functools.partial(self._frames_of_file, name)
            self.ingests[StreamReader(name, source, self.reading, ingest.archive.next_frame, stored)] = ingest
        self._told = events.last_event_id(db)
        self._unreported = set(self.ingests)
        self._stopping = False

    def stop(self) -> None:
        """Safe in a signal handler, since it takes no lock."""
        self._stopping = True

    def run(self, after_commit: Callable[[], None]) -> None:
        self._commit()
        for reader in self.ingests:
            reader.start()
        committed = time.monotonic()
        try:
            while not self._stopping:
                self.reading.wake.wait(max(0.0, committed + COMMIT_SECONDS - time.monotonic()))
                self.reading.wake.clear()
                self._take_frames()
                ended = [reader for reader in self._unreported if reader.drained]
                if ended or time.monotonic() - committed >= COMMIT_SECONDS:
                    self._close_streams(ended)
                    self._housekeep()
                    committed = time.monotonic()
                    after_commit()
        finally:
            self.reading.stop.set()
            self.rounds.close()
        self._take_frames()
        for ingest in self.ingests.values():
            ingest.scenes.settle_all()
        self._commit()
        if failure := next((reader.error for reader in self.ingests if reader.error), None):
            raise failure

    def _frames_of_file(self, stream: str, fingerprint: bytes) -> int:
        return streams.frames_of_file(self.state.db, stream, fingerprint)

    def _take_frames(self) -> None:
        for reader, ingest in self.ingests.items():
            frames, dropped = reader.take()
            if frames:
                ingest.add(frames)
            if dropped:
                add_to_fact(self.db, "dropped", dropped)

    def _close_streams(self, ended: list[StreamReader]) -> None:
        for reader in ended:
            self._unreported.remove(reader)
            self.ingests[reader].scenes.settle_all()
            if all(other.error for other in self.ingests):
                self.stop()
            elif reader.error:
                log.error("The stream %s stopped: %s", reader.stream, reader.error)
            elif not self.reading.once:
                log.info("The stream %s has ended; the server stays up until you press Ctrl-C.", reader.stream)

    def _housekeep(self) -> None:
        over = len(self._unreported) < len(self.ingests) and all(reader.live for reader in self._unreported)
        last_call = over and (self.reading.once or not self._unreported)
        rounds = fact(self.db, "rounds")
        self._commit()
        changes.serve(self.state, self.db)
        training = not self._stopping and self.rounds.step(last_call)
        if fact(self.db, "rounds") != rounds:
            self.pool.recount()
        self.db.commit()
        if generations.live(self.db) != self.encoder.generation:
            self.encoder = self.models.encoder()
            for ingest in self.ingests.values():
                ingest.use(self.encoder)
        for event in events.events_after(self.db, self._told):
            log.info("%s", events.describe(event))
            self._told = event["id"]
        if self.reading.once and last_call and not training:
            self.stop()

    def _commit(self) -> None:
        for ingest in self.ingests.values():
            ingest.archive.save()
        evict(self.db, int(self.settings.daemon.archive_megabytes * 1e6))
        stage = self.rounds.progress
        activity = {
            "url": self.url,
            "training": stage and {"stage": stage[0], "done": round(stage[1], 2)},
            "streams": {reader.stream: reader.condition for reader in self.ingests},
        }
        for name, value in (("daemon", json.dumps(activity)), ("provider", self.encoder.provider)):
            if fact(self.db, name) != value:  # an idle daemon writes nothing
                set_fact(self.db, name, value)
        self.db.commit()

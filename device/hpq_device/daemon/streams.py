"""The daemon's streams: a reader and a pipeline for each, and the pool that they share.

It also brings them in line with changes from outside the loop, and with the database after a roll-back.
"""

import logging
from typing import NamedTuple

from hpq_device.capture.queue import Delivery
from hpq_device.capture.readers import ReaderOptions, new_reader
from hpq_device.capture.sources import Source
from hpq_device.daemon.changes import Effect, SamplesChanged, SelectionDeleted, WatchesChanged
from hpq_device.daemon.pipeline import Pipeline
from hpq_device.daemon.pool import Pool
from hpq_device.daemon.watch_recorder import ExampleFeatures
from hpq_device.records import Frame, StreamActivity
from hpq_device.store import facts, files, streams
from hpq_device.store.database import Connection
from hpq_device.store.facts import Fact
from hpq_edge.encoder import Encoder

log = logging.getLogger(__name__)


class Taken(NamedTuple):
    """What the readers had for the loop."""

    frames: int
    repeats: int
    has_stream_ended: bool


class Streams:
    """Moves frames from each reader to its pipeline. Only `activity` and `newest_frame` are for other threads."""

    def __init__(self, db: Connection, sources: list[Source], options: ReaderOptions, encoder: Encoder) -> None:
        self._db = db
        self._options = options
        self._encoder = encoder
        self._readers = {source.name: new_reader(source, options, encoder.size) for source in sources}
        self._open = set(self._readers)  # those whose end has not been dealt with
        self._uncommitted_live_frames = self._uncounted_drops = 0
        self._examples = ExampleFeatures()
        self._build_pipelines()

    @property
    def have_all_failed(self) -> bool:
        return not self._open and all(reader.error for reader in self._readers.values())

    @property
    def is_last_call(self) -> bool:
        """Whether nothing more is waited for. Under `--once`, live streams are read only until the others end."""
        if self._options.once and len(self._open) < len(self._readers):
            return all(self._readers[name].live for name in self._open)
        return not self._open

    def activity(self) -> dict[str, StreamActivity]:
        return {
            name: StreamActivity(reader.condition, reader.skipped, str(reader.error or "") or reader.trouble)
            for name, reader in self._readers.items()
        }

    def newest_frame(self, stream: str) -> Frame | None:
        pipeline = self._pipelines.get(stream)
        return pipeline.newest if pipeline else None

    def start(self) -> None:
        for reader in self._readers.values():
            reader.start()

    def stop(self) -> None:
        for reader in self._readers.values():
            reader.stop()
        for reader in self._readers.values():
            reader.wait_until_stopped()

    def take(self) -> Taken:
        """Stores all that waits in the readers' queues."""
        frames = repeats = 0
        for name, reader in self._readers.items():
            delivery = reader.queue.take()
            self._uncounted_drops += delivery.dropped
            if reader.live:
                self._uncommitted_live_frames += len(delivery.frames)
            self._store(name, delivery)
            frames += len(delivery.frames)
            repeats += sum(frame.is_repeat for frame in delivery.frames)
        ended = [name for name in self._open if self._readers[name].drained]
        for name in ended:
            self._close(name)
        return Taken(frames, repeats, bool(ended))

    def finish(self) -> None:
        """After `stop`, stores what is left."""
        self.take()
        for pipeline in self._pipelines.values():
            pipeline.finish()

    def raise_failure(self) -> None:
        for reader in self._readers.values():
            if reader.error:
                raise reader.error

    def save(self) -> None:
        """Call it before each commit, and `note_commit` after it."""
        for pipeline in self._pipelines.values():
            pipeline.save()
        facts.add(self._db, Fact.DROPPED, self._uncounted_drops)

    def note_commit(self) -> None:
        self._uncommitted_live_frames = self._uncounted_drops = 0

    def use(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._examples.clear()
        for name, reader in self._readers.items():
            self._pipelines[name].use(encoder)
            reader.decoder.resize(encoder.size)

    def take_effect(self, effect: Effect) -> None:
        """Brings what is held in memory in line with a change to the database."""
        if isinstance(effect, SamplesChanged):
            self._pool.recount()
        elif isinstance(effect, SelectionDeleted):
            self._pool.reload()
            for name, pipeline in self._pipelines.items():
                pipeline.forget(effect.selection, has_lost_frames=name in effect.cut_streams)
        else:
            assert isinstance(effect, WatchesChanged)
            self._examples.clear()
            for pipeline in self._pipelines.values():
                pipeline.reload_watches()

    def start_afresh(self) -> None:
        """After a roll-back, forgets all that was not committed. Files go on from there; live frames are lost."""
        self._uncounted_drops += self._uncommitted_live_frames
        self._uncommitted_live_frames = 0
        self._build_pipelines()
        for name, old in list(self._readers.items()):
            if not old.live:
                old.stop()
                self._readers[name] = new_reader(old.source, self._options, self._encoder.size)
                self._readers[name].start()
                self._open.add(name)

    def _build_pipelines(self) -> None:
        settings = self._options.settings
        self._pool = Pool(self._db, settings.pool_size)
        self._pipelines = {
            name: Pipeline(self._db, name, self._encoder, self._pool, self._examples, settings)
            for name in self._readers
        }

    def _store(self, name: str, delivery: Delivery) -> None:
        if delivery.frames:
            self._pipelines[name].add(delivery.frames)
        if delivery.mount:  # the folder has been surveyed
            streams.set_mount(self._db, name, delivery.mount)
            files.forget(self._db, delivery.forgotten_files)
        if delivery.files:
            files.put(self._db, delivery.files.values())

    def _close(self, name: str) -> None:
        self._open.remove(name)
        self._pipelines[name].finish()
        reader = self._readers[name]
        if reader.error and not self.have_all_failed:  # otherwise the daemon ends with the error
            log.error("The stream %s stopped: %s", name, reader.error)
        elif not (reader.error or self._options.once or reader.queue.is_closed):
            log.info("The stream %s has ended; the server stays up until you press Ctrl-C.", name)

"""What all readers share."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from hpq_device.capture.decoder import ENDING_SECONDS, Decoder
from hpq_device.capture.decoding.request import advanced
from hpq_device.capture.known_files import KnownFiles, earlier_names
from hpq_device.capture.queue import FrameQueue
from hpq_device.capture.sources import Source
from hpq_device.records import Condition, Frame, KnownFile
from hpq_device.store.folder import State
from hpq_edge.settings import DaemonSettings

REST_PER_SECOND_READ, MOST_REST_SECONDS = 5, 120.0


def rest_after(seconds: float) -> float:
    """How long to leave a video alone after reading it for that long. One that grows is decoded anew each time."""
    return min(REST_PER_SECOND_READ * seconds, MOST_REST_SECONDS)


@dataclass(frozen=True)
class ReaderOptions:
    """What all the readers of one daemon share."""

    state: State
    settings: DaemonSettings
    once: bool
    wake: threading.Event  # the loop waits on it
    stream_names: frozenset[str] = frozenset()


class Reader(threading.Thread):
    """A stream's thread. A subclass's `read` puts frames into `queue` until the source ends or fails."""

    def __init__(self, source: Source, options: ReaderOptions, size: int) -> None:
        super().__init__(name=f"stream-{source.name}", daemon=True)
        self.source = source
        self.options = options
        self.queue = FrameQueue(options.wake)
        self.decoder = Decoder(size, missed=self.queue.put_dropped)
        self.live = False  # its frames cannot be read a second time
        self.error: Exception | None = None  # what ended it
        self.trouble: str | None = None  # why it is waiting
        self._condition: Condition = "opening"
        self._next_due = 0.0

    @property
    def condition(self) -> Condition:
        return self._condition

    @property
    def skipped(self) -> int:
        """The files that it has passed over."""
        return 0

    @property
    def drained(self) -> bool:
        """Whether it has ended, and the loop has taken all that it gave."""
        return self._condition in ("ended", "failed") and self.queue.is_empty

    def read(self) -> None:
        raise NotImplementedError

    def run(self) -> None:
        try:
            state = self.options.state
            earlier = earlier_names(state.db, self.source, self.options.stream_names)
            self._known = KnownFiles(state, self.source.name, earlier)
            self.read()
        except Exception as error:  # the daemon's loop decides what a failure means
            self.error = None if self.queue.is_closed else error
        self.decoder.close()
        self._condition = "failed" if self.error else "ended"
        self.options.wake.set()

    def stop(self) -> None:
        self.queue.close()
        self.decoder.kill()

    def wait_until_stopped(self) -> None:
        """After `stop`, so that its decoder is gone before the daemon is."""
        self.join(ENDING_SECONDS)

    def _deliver(self, frame: Frame, file: KnownFile | None = None) -> None:
        """Queues a frame of a finite source, which is slowed to `fps` and never drops one."""
        fps = self.options.settings.fps
        if fps:
            self._next_due = max(self._next_due + 1 / fps, time.monotonic())
            self.queue.pause(self._next_due - time.monotonic())
        self.queue.put(frame, file, urgent=bool(fps) and not frame.is_repeat)
        self._condition = "reading"

    def _deliver_file(self, file: KnownFile, frames: Iterator[Frame]) -> None:
        """Queues a file's frames, each with the progress that it makes."""
        try:
            for frame in frames:
                file = file._replace(progress=advanced(file.progress, frame.position, frame.time))
                self._deliver(frame, file)
            file = file._replace(progress=file.progress._replace(finished=True))
        finally:
            if file.progress.frames or file.progress.finished:
                self._record(file)

    def _record(self, file: KnownFile) -> None:
        self._known.remember(file)
        self.queue.put_file(file)

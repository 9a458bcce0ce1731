"""One thread for each stream, and the bounded queue between it and the daemon's loop."""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from hpq_device.streams import demo
from hpq_device.streams.files import file_frames, fingerprint
from hpq_device.streams.frame import Frame
from hpq_device.streams.sources import Source
from hpq_device.streams.video import Video
from hpq_edge.errors import UserError
from hpq_edge.folders import media_files

QUEUE_FRAMES = 64
FILE_BATCH = 32  # a file's frames are handed over in batches, which costs less than waking the loop for each
MAX_RETRY_SECONDS = 5.0
SETTLE_SECONDS = 1.0  # a file that is younger may still be being written
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """What all the readers of one daemon share."""

    size: int
    fps: float
    once: bool
    stop: threading.Event
    wake: threading.Event


class _StoppedError(Exception):
    pass


class StreamReader(threading.Thread):
    def __init__(
        self, name: str, source: Source, reading: Reading, first_frame: int, stored: Callable[[bytes], int]
    ) -> None:
        """`stored` gives how many frames of the file with that fingerprint are in the archive already."""
        super().__init__(name=f"stream-{name}", daemon=True)
        self.stream, self.source, self.reading = name, source, reading
        self.first_frame, self.stored = first_frame, stored
        self.live = False
        self.condition = "opening"
        self.error: Exception | None = None
        self._frames: deque[Frame] = deque()
        self._dropped = 0
        self._room = threading.Condition()
        self._due = 0.0

    def take(self) -> tuple[list[Frame], int]:
        """The waiting frames, and how many were dropped since the last call."""
        with self._room:
            frames, dropped = list(self._frames), self._dropped
            self._frames.clear()
            self._dropped = 0
            self._room.notify()
        return frames, dropped

    @property
    def drained(self) -> bool:
        return self.condition in ("ended", "failed") and not self._frames

    def run(self) -> None:
        readers = {"demo": self._read_demo, "file": self._read_one_file, "folder": self._watch_folder}
        try:
            readers.get(self.source.kind, self._read_camera)()
        except _StoppedError:
            pass
        except Exception as error:  # the daemon's loop decides what a failure means
            self.error = error
        self.condition = "failed" if self.error else "ended"
        self.reading.wake.set()

    def _read_demo(self) -> None:
        frames = demo.demo_frames(self.reading.size, self.first_frame)
        if self.reading.once:
            self._deliver(itertools.islice(frames, demo.ONE_TOUR), self.reading.fps)
        else:
            self.live = True
            self._deliver(frames, min(self.reading.fps or demo.FPS, demo.FPS))

    def _read_one_file(self) -> None:
        path = Path(self.source.location)
        mark = fingerprint(path, path.stat())
        if stored := self.stored(mark):
            log.info("%d frames of %s are stored already, and are not read again.", stored, self.source.shown)
        self._read_file(path, mark)

    def _read_file(self, path: Path, mark: bytes) -> None:
        frames = file_frames(path, self.reading.size, self.stored(mark))
        self._deliver((frame._replace(fingerprint=mark) for frame in frames), self.reading.fps)

    def _watch_folder(self) -> None:
        handled: set[bytes] = set()
        while True:
            present, looking = set(), time.thread_time()
            for path in list(media_files(Path(self.source.location))):
                try:
                    status = path.stat()
                    if not self.reading.once and 0 <= time.time() - status.st_mtime < SETTLE_SECONDS:
                        continue
                    present.add(mark := fingerprint(path, status))
                    if mark not in handled:
                        self._read_file(path, mark)
                except (UserError, OSError) as error:
                    log.warning("Skipped: %s", error)
            if self.reading.once:
                if not present:
                    log.warning("The folder %s holds no image or video.", self.source.shown)
                return
            # A large folder is looked at less often, so that watching it stays under 2% of a core.
            pause = max(1.0, 50 * (time.thread_time() - looking)) if present == handled else 1.0
            handled, self.condition = present, "watching"
            self._pause(pause)

    def _read_camera(self) -> None:
        delay = 0.5
        while True:
            try:
                with Video(self.source) as video:
                    self.live = video.live
                    if not video.live:
                        self._deliver(video.frames(self.reading.size), self.reading.fps)
                        return
                    self._deliver(video.frames(self.reading.size, self._within_cap), 0)
                problem = UserError(f"{self.source.shown} ended its stream.")
                if self.reading.once:
                    return
            except UserError as error:
                problem = error
                if self.reading.once or (self.source.kind == "camera" and self.condition == "opening"):
                    raise
            if self.condition != "waiting":
                log.warning("%s Trying again until it answers.", problem)
                self.condition, delay = "waiting", 0.5
            self._pause(delay)
            delay = min(2 * delay, MAX_RETRY_SECONDS)

    def _within_cap(self, position: int) -> bool:
        """A camera cannot be slowed down, so frames above the cap are passed over."""
        now = time.monotonic()
        if now < self._due:
            return False
        self._due = max(self._due + 1 / self.reading.fps, now) if self.reading.fps else 0
        return True

    def _deliver(self, frames: Iterable[Frame], pace: float) -> None:
        for frame in frames:
            if pace:
                self._due = max(self._due + 1 / pace, time.monotonic())
                self._pause(self._due - time.monotonic())
            if self.reading.stop.is_set():
                raise _StoppedError
            with self._room:
                while len(self._frames) >= QUEUE_FRAMES:
                    if self.live:
                        self._frames.popleft()
                        self._dropped += 1
                    else:
                        self._room.wait()
                self._frames.append(frame)
                if self.live or pace or len(self._frames) >= FILE_BATCH:
                    self.reading.wake.set()
            self.condition = "reading"

    def _pause(self, seconds: float) -> None:
        if self.reading.stop.wait(seconds):
            raise _StoppedError

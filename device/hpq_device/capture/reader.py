"""One thread for each stream, and the bounded queue between it and the daemon's loop."""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hpq_device.capture import demo
from hpq_device.capture.decoder import Decoder, Request
from hpq_device.capture.frame import Frame
from hpq_device.capture.sources import Source, steadied
from hpq_device.capture.watching import FolderWatch, beginning_of, fingerprint, mark_of
from hpq_edge.errors import UserError
from hpq_edge.folders import report_skipped
from hpq_edge.images import named_as_image

QUEUE_FRAMES = 64
# Frames are handed over in batches: one alone finds the caches cold, and none is seen before its commit anyway.
BATCH_FRAMES, BATCH_SECONDS = 32, 0.2
MAX_RETRY_SECONDS = 2.0
STALL_SECONDS = 3.0
DOWN = ("waiting", "stalled", "failed")
Stored = Callable[[bytes], tuple[int, bool]]  # from a file's mark to its frames in the archive, and if that is all
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """What all the readers of one daemon share."""

    size: int
    fps: float
    once: bool
    every_frame: bool
    wake: threading.Event


class _StoppedError(Exception):
    pass


class StreamReader(threading.Thread):
    def __init__(self, name: str, source: Source, reading: Reading, first_frame: int, stored: Stored) -> None:
        super().__init__(name=f"stream-{name}", daemon=True)
        self.stream, self.source, self.reading = name, source, reading
        self.first_frame, self.stored = first_frame, stored
        self.live = False
        self.error: Exception | None = None
        self._condition = "opening"
        self._decoder = Decoder()
        self._frames: deque[Frame] = deque()
        self._dropped = self._skipped = 0
        self._room = threading.Condition()
        self._stopping = threading.Event()
        self._due = self._woke = 0.0
        self._reached: dict[bytes, int] = {}  # in the last few videos, whose frames may not be stored yet

    def take(self) -> tuple[list[Frame], int]:
        """The waiting frames, and how many were dropped since the last call."""
        with self._room:
            frames, dropped = list(self._frames), self._dropped
            self._frames.clear()
            self._dropped = 0
            self._room.notify()
        return frames, dropped

    def stop(self) -> None:
        with self._room:
            self._stopping.set()
            self._room.notify()
        self._decoder.kill()

    @property
    def condition(self) -> str:
        camera = self.source.kind in ("camera", "csi", "url") and (self.live or self._condition == "opening")
        silent = time.monotonic() - self._decoder.heard > STALL_SECONDS
        return "stalled" if camera and silent and self._condition in ("opening", "reading") else self._condition

    @property
    def drained(self) -> bool:
        return self._condition in ("ended", "failed") and not self._frames

    def run(self) -> None:
        readers = {"demo": self._read_demo, "file": self._read_one_file, "folder": self._watch_folder}
        try:
            readers.get(self.source.kind, self._read_camera)()
        except Exception as error:  # the daemon's loop decides what a failure means
            self.error = None if self._stopping.is_set() else error
        self._decoder.close()
        self._condition = "failed" if self.error else "ended"
        self.reading.wake.set()

    def _read_demo(self) -> None:
        frames = demo.demo_frames(self.reading.size, self.first_frame, region=self.source.region)
        if self.reading.once:
            self._deliver(itertools.islice(frames, demo.ONE_TOUR), self.reading.fps)
        else:
            self.live = True
            self._deliver(frames, min(self.reading.fps or demo.FPS, demo.FPS))

    def _read_one_file(self) -> None:
        path = Path(self.source.location)
        mark = fingerprint(path, path.stat())
        if stored := self.stored(mark)[0]:
            log.info("%d frames of %s are stored already, and are not read again.", stored, self.source.shown)
        self._read_file(path, mark)

    def _read_file(self, path: Path, mark: bytes) -> None:
        (skip, finished), image = self.stored(mark), named_as_image(path)
        if finished or (skip and image):
            return
        marks: tuple[bytes, ...] = (mark,)
        if not image:
            marks += (beginning := beginning_of(path),)
            skip = max(skip, self.stored(beginning)[0], self._reached.get(beginning, 0))
        frames = self._decoder.frames(self._request(self.source.member(path), skip))
        self._deliver(self._marked(frames, marks), self.reading.fps)

    def _request(self, source: Source, skip: int = 0) -> Request:
        return Request(source, self.reading.size, skip, self.reading.fps, repeats=not self.reading.every_frame)

    def _marked(self, frames: Iterator[Frame], marks: tuple[bytes, ...]) -> Iterator[Frame]:
        self._reached = dict(list(self._reached.items())[-QUEUE_FRAMES:])
        frame = next(frames, None)
        while frame:
            self._reached[marks[-1]] = frame.position + 1
            try:
                following = next(frames, None)
            except UserError:
                yield frame._replace(marks=marks)
                raise
            yield frame._replace(marks=marks, last=following is None)
            frame = following

    def _watch_folder(self) -> None:
        watch = FolderWatch(Path(self.source.location), patient=not self.reading.once)
        while True:
            for images, files in itertools.groupby(watch.new_files(), lambda file: named_as_image(file[0])):
                while batch := list(itertools.islice(files, BATCH_FRAMES if images else 1)):
                    for path, mark in self._read_images(batch) if images else batch:
                        try:
                            self._read_file(path, mark)
                        except (UserError, OSError) as error:
                            self._pause(0)
                            self._skip(path, error)
            if self.reading.once:
                if not watch.handled:
                    log.warning("The folder %s holds no image or video.", self.source.shown)
                elif self._skipped:
                    log.warning(
                        "Skipped %d of the %d files in %s.", self._skipped, len(watch.handled), self.source.shown
                    )
                return
            self._condition = "watching"
            self._pause(watch.pause)

    def _read_images(self, files: list[tuple[Path, bytes]]) -> list[tuple[Path, bytes]]:
        """Returns those that are left, to be read one at a time."""
        unread = deque(file for file in files if not self.stored(file[1])[0])
        requests = [self._request(self.source.member(path)) for path, _ in unread]
        for answer in self._decoder.stills(requests) if requests else ():
            path, mark = unread.popleft()
            if isinstance(answer, UserError):
                self._skip(path, answer)
            else:
                self._deliver([answer._replace(marks=(mark,), last=True)], self.reading.fps)
        self._pause(0)
        return list(unread)

    def _skip(self, path: Path, error: Exception) -> None:
        self._skipped += 1
        report_skipped(path, error)

    def _read_camera(self) -> None:
        delay = 0.25
        while True:
            try:
                if not self._connect() or self.reading.once:
                    return
                problem = UserError(f"{self.source.shown} ended its stream.")
            except UserError as error:
                self._pause(0)
                problem = error
                if self.reading.once:
                    raise
            if self._condition != "waiting":
                log.warning("%s Trying again until it answers.", problem)
                self._condition, delay = "waiting", 0.25
            self._pause(delay)
            delay = min(2 * delay, MAX_RETRY_SECONDS)

    def _connect(self) -> bool:
        """Reads until the source ends, and says whether it was live. A URL may turn out to be a video file."""
        self.source, lengths = steadied(self.source), list[int]()
        frames = self._decoder.frames(self._request(self.source), lengths.append)
        frames = itertools.chain(list(itertools.islice(frames, 1)), frames)
        self.live = not lengths[0]
        if self.live:
            self._deliver(frames, 0)
        else:
            mark = mark_of(self.source.shown, lengths[0])
            skip = max(self.stored(mark)[0], self._reached.get(mark, 0))
            self._deliver(self._marked((f for f in frames if f.position >= skip), (mark,)), self.reading.fps)
        return self.live

    def _deliver(self, frames: Iterable[Frame], pace: float) -> None:
        for frame in frames:
            if pace:
                self._due = max(self._due + 1 / pace, time.monotonic())
                self._pause(self._due - time.monotonic())
            with self._room:
                while len(self._frames) >= QUEUE_FRAMES and not self._stopping.is_set():
                    if self.live:
                        self._frames.popleft()
                        self._dropped += 1
                    else:
                        self._room.wait()
                if self._stopping.is_set():
                    raise _StoppedError
                self._frames.append(frame)
                moving = (self.live or pace) and not frame.repeat
                if len(self._frames) >= BATCH_FRAMES or (moving and time.monotonic() - self._woke > BATCH_SECONDS):
                    self._woke = time.monotonic()
                    self.reading.wake.set()
            self._condition = "reading"

    def _pause(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise _StoppedError

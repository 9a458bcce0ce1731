"""The bounded queue between a stream's reader and the daemon's loop."""

import threading
import time
from collections import deque
from dataclasses import dataclass, field

from hpq_device.records import Frame, KnownFile

QUEUE_FRAMES = 64
LIVE_QUEUE_FRAMES = 256  # a camera loses nothing while the loop is held up for eight seconds
# Frames are handed over in batches: one alone finds the caches cold, and none is seen before its commit anyway.
BATCH_FRAMES, BATCH_SECONDS = 32, 0.2


class ClosedError(Exception):
    """The daemon takes no more from this reader."""


@dataclass
class Delivery:
    """What a reader has for the loop. It is stored in one transaction, so files and their frames stay in step."""

    frames: deque[Frame] = field(default_factory=deque)
    dropped: int = 0
    files: dict[tuple[str, bytes], KnownFile] = field(default_factory=dict)  # by path and content
    forgotten_files: list[int] = field(default_factory=list)
    mount: str | None = None  # after a survey of a folder, its mount point


class FrameQueue:
    """One reader puts, and the loop takes. `wake` is set when the loop has a batch to take."""

    def __init__(self, wake: threading.Event) -> None:
        self._wake = wake
        self._waiting = Delivery()
        self._room = threading.Condition()
        self._closed = threading.Event()
        self._last_woken = 0.0

    @property
    def is_empty(self) -> bool:
        return not self._waiting.frames and self._waiting == Delivery()

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def put(self, frame: Frame, file: KnownFile | None = None, *, may_drop: bool = False, urgent: bool = False) -> None:
        """When the queue is full, waits for room or, with `may_drop`, drops the oldest frame.

        `file` is the frame's file, as read up to this frame. An `urgent` frame waits only briefly for its batch.
        """
        with self._room:
            while len(self._waiting.frames) >= (LIVE_QUEUE_FRAMES if may_drop else QUEUE_FRAMES) and not self.is_closed:
                if may_drop:
                    self._drop_oldest()
                else:
                    self._room.wait()
            if self.is_closed:
                raise ClosedError
            self._waiting.frames.append(frame)
            if file:
                self._waiting.files[file.path, file.content] = file
            overdue = urgent and time.monotonic() - self._last_woken > BATCH_SECONDS
            if overdue or len(self._waiting.frames) >= BATCH_FRAMES:
                self._last_woken = time.monotonic()
                self._wake.set()

    def _drop_oldest(self) -> None:
        frames = self._waiting.frames
        dropped = frames.popleft()
        if not dropped.is_repeat:  # the next frame is now the first to bring these pixels
            frames[0] = frames[0]._replace(is_repeat=False)
        self._waiting.dropped += 1

    def put_file(self, file: KnownFile) -> None:
        with self._room:
            self._waiting.files[file.path, file.content] = file

    def put_dropped(self, frames: int) -> None:
        with self._room:
            self._waiting.dropped += frames

    def put_survey(self, mount: str, forgotten_files: list[int]) -> None:
        """The outcome of a complete look at a folder."""
        with self._room:
            self._waiting.mount = mount
            self._waiting.forgotten_files += forgotten_files

    def take(self) -> Delivery:
        with self._room:
            delivery, self._waiting = self._waiting, Delivery()
            self._room.notify()
        return delivery

    def close(self) -> None:
        with self._room:
            self._closed.set()
            self._room.notify()

    def pause(self, seconds: float) -> None:
        """Lets the reader wait, unless the queue is closed meanwhile."""
        if self._closed.wait(seconds):
            raise ClosedError

"""What a decoder is asked for, and what it says of a source besides its frames."""

import threading
import time
from typing import NamedTuple

from hpq_device.capture.sources import Source
from hpq_device.records import FileProgress

HEARTBEAT_SECONDS = 0.5
SAME_FRAME_SECONDS = 0.005  # a frame that is fetched again gets its old time, give or take this
REORDERED_FRAMES = 16  # the most by which a codec reorders frames


class Request(NamedTuple):
    """One source to decode. It is sent over a pipe, since other users can read a command line."""

    source: Source
    fps: float = 0  # a live source's frames above this rate are passed over
    repeats: bool = False  # a frame in which nothing moved may come as a repeat of the last
    once: bool = True  # the demo ends after one tour, and a snapshot camera after one picture
    progress: FileProgress = FileProgress()  # what has been read of it already
    after: float = 0  # a live source's frames up to this time have been read already
    known_content: bytes | None = None  # a recording on a server is not decoded if it is this one
    first_tick: int = 0  # the demo goes on from here


class Download(NamedTuple):
    """What a recording on a server is known by."""

    content: bytes  # a hash of its start and its length
    beginning: bytes | None  # a hash that stays while it grows
    size: int
    microseconds: int | None = None


class Opening(NamedTuple):
    """What a camera or a URL turned out to be."""

    live: bool
    is_playlist: bool = False  # the server holds a live one's frames until they are fetched, so none need drop
    download: Download | None = None


class Decoding:
    """A request that is being answered. The decoder process overrides the methods that report to its parent."""

    def __init__(self, request: Request, size: int) -> None:
        self.request = request
        self.source = request.source
        self.size = size  # another thread changes it when a generation of another size goes live
        self.live = False
        self._after = request.after if request.after < time.time() else 0  # the clock may have been set back
        self._next_due = 0.0

    def opened(self, opening: Opening) -> None:
        self.live = opening.live

    def heartbeat(self) -> None:
        """Says that the source is alive, though it may have given no frame yet."""

    def missed(self, frames: int) -> None:
        """Says that a live source moved on past frames that were never fetched."""

    def wait(self, seconds: float) -> None:
        """Waits on purpose, with a heartbeat."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            threading.Event().wait(min(left, HEARTBEAT_SECONDS))  # time.sleep fails under libfaketime
            self.heartbeat()

    def wants(self, position: int, taken: float) -> bool:
        """Whether a frame is needed, before any work is spent on it."""
        if not self.live:
            return is_unread(self.request.progress, position, taken)
        if taken <= self._after + SAME_FRAME_SECONDS:
            return False
        self._after = 0
        return self._is_due(taken)

    def _is_due(self, taken: float) -> bool:
        if not self.request.fps:
            return True
        period = 1 / self.request.fps
        if 0 < self._next_due - taken <= period:
            return False
        self._next_due = min(max(self._next_due + period, taken), taken + period)
        return True


def is_unread(progress: FileProgress, position: int, taken: float) -> bool:
    """Whether a file's frame is new.

    Times decide rather than the count: at the end of a video that is still growing, a frame can come before
    earlier ones that have not been written yet.
    """
    if progress.start is None or not progress.newest:
        return position >= progress.frames
    offset = round(1000 * (taken - progress.start))
    return offset > progress.newest[0] and offset not in progress.newest


def advanced(progress: FileProgress, position: int, taken: float) -> FileProgress:
    """The progress once that frame has been read too."""
    if progress.start is None and position:  # it was begun by a release that kept only the count
        return FileProgress(position + 1)
    start = taken if progress.start is None else progress.start
    newest = sorted((*progress.newest, round(1000 * (taken - start))))[-REORDERED_FRAMES:]
    return FileProgress(progress.frames + 1, False, start, tuple(newest))

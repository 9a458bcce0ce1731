"""Reads a camera, a URL or the demo, and opens it again whenever it fails."""

import itertools
import logging
import time
from collections.abc import Iterator

from hpq_device.capture.decoding.request import Download, Opening, Request, is_unread
from hpq_device.capture.readers.base import Reader, ReaderOptions, rest_after
from hpq_device.capture.sources import Source, by_device_id
from hpq_device.records import Condition, FileProgress, Frame
from hpq_device.store import streams
from hpq_edge.errors import UserError

FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.25, 2.0
STALL_SECONDS = 3.0
RECHECK_SECONDS = 10.0  # a recording on a server may grow, or be replaced by another
log = logging.getLogger(__name__)


class CameraReader(Reader):
    """A source that is opened again when it ends. A URL may turn out to be a recording, which is read once."""

    def __init__(self, source: Source, options: ReaderOptions, size: int) -> None:
        super().__init__(source, options, size)
        self._frames = streams.frames_of(options.state.db, source.name)
        self._last_time = streams.last_time_of(options.state.db, source.name)
        self._finished_content: bytes | None = None

    @property
    def condition(self) -> Condition:
        expects_frames = self._condition == "opening" or (self._condition == "reading" and self.live)
        is_silent = time.monotonic() - self.decoder.last_heard > STALL_SECONDS
        return "stalled" if expects_frames and is_silent else self._condition

    def read(self) -> None:
        delay = FIRST_RETRY_SECONDS
        while True:
            began = time.monotonic()
            try:
                opening = self._read_until_it_ends()
                if self.options.once:
                    return
                if opening.live:
                    raise UserError(f"{self.source.shown} ended its stream.")
                self.trouble, self._condition = None, "watching"
                self.queue.pause(max(RECHECK_SECONDS, rest_after(time.monotonic() - began)))
            except UserError as error:
                self.queue.pause(0)  # the decoder may have been stopped on purpose
                if self.options.once:
                    raise
                if self._condition != "waiting":
                    delay = FIRST_RETRY_SECONDS
                if str(error) != self.trouble:
                    log.warning("%s Trying again until it answers.", error)
                self.trouble, self._condition = str(error), "waiting"
                self.queue.pause(delay)
                delay = min(2 * delay, MAX_RETRY_SECONDS)

    def _read_until_it_ends(self) -> Opening:
        self.source = by_device_id(self.source)
        settings = self.options.settings
        request = Request(
            self.source,
            fps=settings.fps,
            repeats=not settings.every_frame,
            once=self.options.once,
            after=self._last_time,
            known_content=self._finished_content,
            first_tick=self._frames,
        )
        frames = self.decoder.frames(request)
        first = list(itertools.islice(frames, 1))  # the opening comes before it
        opening = self.decoder.opening
        assert opening
        self.live = opening.live
        if opening.download:
            self._read_download(opening.download, itertools.chain(first, frames))
            return opening
        if opening.is_playlist:
            self._record(self._known.live_playlist(self.source.shown))
        for frame in itertools.chain(first, frames):
            if opening.live:
                self.queue.put(frame, may_drop=not opening.is_playlist, urgent=not frame.is_repeat)
                self.trouble, self._condition = None, "reading"
            else:
                self._deliver(frame)
            self._last_time = frame.time
            self._frames += 1
        return opening

    def _read_download(self, download: Download, frames: Iterator[Frame]) -> None:
        if download.content == self._finished_content:
            return
        file = self._known.recognise_download(self.source.shown, download)
        if file.progress.finished:
            log.info("%s was read before; give --read-again with its URL to store it anew.", self.source.shown)
            self.decoder.close()
            self._record(file)
        else:
            self._deliver_file(file, _unread_frames(file.progress, frames))
        self._finished_content = download.content


def _unread_frames(progress: FileProgress, frames: Iterator[Frame]) -> Iterator[Frame]:
    """Those of a download's frames that are new, on the clock of its first reading."""
    shift = 0.0
    for frame in frames:
        if frame.position == 0 and progress.start is not None:
            shift = progress.start - frame.time
        if is_unread(progress, frame.position, frame.time + shift):
            yield frame._replace(time=frame.time + shift)

"""Decodes files, URLs and cameras with PyAV."""

import contextlib
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import av

from hpq_device.capture import gstreamer
from hpq_device.capture.bursts import Bursts
from hpq_device.capture.frame import Frame, Wanted, every_frame
from hpq_device.capture.repeats import Repeats
from hpq_device.capture.scaling import Scaler
from hpq_device.capture.sources import Source
from hpq_edge.errors import UserError

TIMEOUT_SECONDS = 6.0
CALM_BEFORE_NAPS = 8  # frames
ONE_THREAD_PIXELS = 1920 * 1088  # up to here one decoding thread keeps up, and costs the least
NOT_VIDEO = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would draw a text file as a terminal
# Before 19, PyAV refuses a file whose tags are not UTF-8 unless told otherwise. Python 3.10 cannot have 19.
LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


class Video(contextlib.AbstractContextManager["Video"]):
    def __init__(self, source: Source) -> None:
        self.source = source
        with contextlib.ExitStack() as stack:
            location = source.location
            if source.kind == "csi":
                location = stack.enter_context(gstreamer.raw_video(location, source.shown))
            self.container = stack.enter_context(self._open(location))
            if not self.container.streams.video or self.container.format.name in NOT_VIDEO:
                raise self._failure(None)
            self._opened = stack.pop_all()
        self.live = source.kind in ("camera", "csi") or (source.kind == "url" and not self.container.duration)

    def __exit__(self, *error: Any) -> None:
        self._opened.__exit__(*error)

    def frames(self, size: int, wanted: Wanted = every_frame, repeats: bool = False) -> Iterator[Frame]:
        """With `repeats`, a frame in which nothing moved has the pixels of the last that did."""
        start, position, bursts = self._start_time(), -1, Bursts()
        for position, picture in enumerate(self._decoded(bursts)):
            if position == 0:
                start -= picture.time or 0
                finder = Repeats(scaler := Scaler(size, round(picture.rotation / 90), self.source.region))
            taken = bursts.capture_time(picture.time) if self.live or picture.time is None else start + picture.time
            if wanted(position, taken):
                fresh = finder.pixels_if_moved(picture) if repeats else scaler.scaled(scaler.trimmed(picture))
                if fresh is not None:
                    pixels = fresh
                bursts.may_nap = self.source.kind == "url" and finder.calm > CALM_BEFORE_NAPS
                yield Frame(pixels, taken, self.source.shown, position, repeat=fresh is None)
        if position < 0:
            raise self._failure(None)

    def _open(self, location: str) -> av.container.InputContainer:
        kind = self.source.kind
        # FFmpeg would study a camera for 5 s before giving the first frame.
        options = (
            {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000", "fpsprobesize": "0"} if kind == "url" else {}
        )
        try:
            return av.open(
                location,
                format={"camera": "v4l2", "csi": "yuv4mpegpipe"}.get(kind),
                options=options,
                timeout=None if kind == "file" else TIMEOUT_SECONDS,
                **LENIENT_TAGS,
            )
        except (av.FFmpegError, OSError) as error:
            raise self._failure(error) from None  # PyAV's own message holds the password

    def _decoded(self, bursts: Bursts) -> Iterator[av.VideoFrame]:
        stream = self.container.streams.video[0]
        if stream.codec_context is None:
            return
        stream.thread_type = "AUTO"
        stream.thread_count = 0 if stream.width * stream.height > ONE_THREAD_PIXELS else 1
        try:
            packets = self.container.demux(stream)
            for packet in bursts.paced(packets) if self.live else packets:
                with contextlib.suppress(av.InvalidDataError):  # one damaged packet does not end a video
                    yield from stream.decode(packet)
        except (av.FFmpegError, OSError) as error:
            raise self._failure(error) from None

    def _start_time(self) -> float:
        with contextlib.suppress(KeyError, ValueError):
            return datetime.fromisoformat(self.container.metadata["creation_time"].replace("Z", "+00:00")).timestamp()
        return time.time()

    def _failure(self, error: av.FFmpegError | OSError | None) -> UserError:
        cause = (
            "no video in it" if error is None else "timed out" if isinstance(error, av.ExitError) else error.strerror
        )
        if self.source.kind == "file":
            return UserError(f"{self.source.shown} is not a readable video or image ({cause}); give a file that plays.")
        fix = "the address, the password and the camera" if self.source.kind == "url" else "that it is free and yours"
        return UserError(f"{self.source.shown} cannot be read ({cause}); check {fix}.")

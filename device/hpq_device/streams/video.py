"""Decodes files, URLs and cameras with PyAV, scaling inside its reformatter."""

import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import datetime

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from hpq_device.streams.frame import Frame
from hpq_device.streams.sources import Source
from hpq_edge.errors import UserError

TIMEOUT_SECONDS = 8.0
ONE_THREAD_PIXELS = 1920 * 1088  # up to here one decoding thread keeps up, and costs the least
NOT_VIDEO = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would draw a text file as a terminal


class Video(contextlib.AbstractContextManager["Video"]):
    def __init__(self, source: Source) -> None:
        self.source = source
        try:
            self.container = av.open(
                source.location,
                format="v4l2" if source.kind == "camera" else None,
                options={"rtsp_flags": "prefer_tcp"} if source.kind == "url" else {},
                timeout=None if source.kind == "file" else TIMEOUT_SECONDS,
                metadata_errors="replace",
            )
        except (av.FFmpegError, OSError) as error:
            raise self._failure(error) from None  # PyAV's own message holds the password
        if not self.container.streams.video or self.container.format.name in NOT_VIDEO:
            self.container.close()
            raise self._failure(None)
        self.live = source.kind == "camera" or (source.kind == "url" and not self.container.duration)

    def __exit__(self, *error: object) -> None:
        self.container.close()

    def frames(self, size: int, wanted: Callable[[int], bool] = lambda position: True) -> Iterator[Frame]:
        scaler, colourer = VideoReformatter(), VideoReformatter()
        start, position, turns = self._start_time(), -1, 0
        for position, picture in enumerate(self._decoded()):
            if position == 0:
                start -= picture.time or 0
                turns = round(picture.rotation / 90)
            if wanted(position):
                # Scaling first and converting the small picture takes under half the time of doing both at once.
                small = colourer.reformat(scaler.reformat(picture, size, size, threads=1), format="rgb24", threads=1)
                pixels = np.rot90(small.to_ndarray(), turns) if turns else small.to_ndarray()
                taken = time.time() if self.live or picture.time is None else start + picture.time
                yield Frame(pixels, taken, self.source.shown, position)
        if position < 0:
            raise self._failure(None)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        stream = self.container.streams.video[0]
        if stream.codec_context is None:
            return
        stream.thread_type = "AUTO"
        stream.thread_count = 0 if stream.width * stream.height > ONE_THREAD_PIXELS else 1
        try:
            for packet in self.container.demux(stream):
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

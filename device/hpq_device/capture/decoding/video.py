"""Decodes a video with PyAV, wherever its bytes come from."""

import contextlib
import io
import time
from collections.abc import Iterable, Iterator
from typing import Any

import av

from hpq_device.capture.decoding.clocks import Clock, frame_period
from hpq_device.capture.decoding.repeats import RepeatDetector
from hpq_device.capture.decoding.request import Decoding
from hpq_device.capture.decoding.scaling import Scaler
from hpq_device.capture.sources import Source
from hpq_device.records import Frame
from hpq_edge.errors import UserError

TIMEOUT_SECONDS = 6.0
KEY_FRAME_SECONDS = 120.0  # cameras with a "smart" codec send key frames up to a minute apart
STILL_REPEATS = 8  # repeats in a row, after which a camera counts as still
ONE_THREAD_PIXELS = 1920 * 1088  # up to here one decoding thread keeps up, and costs the least
NOT_VIDEO = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would draw a text file as a terminal
# FFmpeg would study a camera for 5 s before giving the first frame.
QUICK_START = {"analyzeduration": "500000", "fpsprobesize": "0"}
# Before 19, PyAV refuses a file whose tags are not UTF-8 unless told otherwise. Python 3.10 cannot have 19.
LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
FIXES = {
    "file": "give a file that plays",
    "usb": "check that it is free, and that you are in the group video",
    "csi": "check the camera and csi_pipeline",
    "demo": "reinstall the package av",
}


class Video(contextlib.AbstractContextManager["Video"]):
    """An open container, and the video stream in it. `location` is a path, a URL or a file object."""

    def __init__(
        self, decoding: Decoding, location: Any, container_format: str | None = None, options: dict | None = None
    ) -> None:
        self.decoding = decoding
        self.source = decoding.source
        options = options or {}
        if not isinstance(location, str):  # what a server sends must not make FFmpeg open anything else
            options = {**options, "protocol_whitelist": "none"}
        has_timeout = isinstance(location, str) and self.source.kind != "file"
        try:
            self.container = av.open(
                location,
                "r",
                format=container_format,
                options=options,
                timeout=TIMEOUT_SECONDS if has_timeout else None,
                **LENIENT_TAGS,
            )
        except (av.FFmpegError, OSError) as error:
            raise _failure(self.source, error) from None  # PyAV's own message holds the password
        if not self.container.streams.video or self.container.format.name in NOT_VIDEO:
            self.container.close()
            raise unreadable(self.source, "no video in it")
        self.stream = _main_stream(self.container)

    def __exit__(self, *error: Any) -> None:
        self.container.close()

    def frames(self, clock: Clock) -> Iterator[Frame]:
        """The frames that the request wants, each with its time by that clock."""
        decoding = self.decoding
        position = -1
        detector: RepeatDetector | None = None
        for position, picture in enumerate(self._pictures(clock)):
            taken = clock.time_of(picture, detector is not None and detector.repeats > STILL_REPEATS)
            if not decoding.wants(position, taken):
                continue
            if detector is None or detector.scaler.size != decoding.size:
                detector = RepeatDetector(Scaler(decoding.size, round(picture.rotation / 90), self.source.region))
            scaler = detector.scaler
            trimmed = scaler.trimmed(picture)
            fresh = detector.pixels_if_moved(trimmed) if decoding.request.repeats else scaler.scaled(trimmed)
            if fresh is not None:
                pixels = fresh
            yield Frame(
                pixels, taken, self.source.shown, position, is_repeat=fresh is None, whole_size=scaler.whole_size
            )
        if position < 0:
            raise unreadable(self.source, "no video in it")

    def measure_seconds(self) -> float:
        """The length of a video that does not state it, from a pass over its packets."""
        count = 0
        with contextlib.suppress(av.FFmpegError):
            for packet in self.container.demux(self.stream):
                self.decoding.heartbeat()
                count += 1 if packet.size else 0
        return count * frame_period(self.stream)

    def _pictures(self, clock: Clock) -> Iterator[av.VideoFrame]:
        codec = self.stream.codec_context
        if codec is None:
            return
        codec.thread_type = "AUTO"
        codec.thread_count = 0 if codec.width * codec.height > ONE_THREAD_PIXELS else 1
        decoded = time.monotonic()
        try:
            for packet in clock.watch(self._packets()):
                for picture in _decode(codec, packet):
                    yield picture
                    decoded = time.monotonic()
                if time.monotonic() - decoded > KEY_FRAME_SECONDS:
                    raise unreadable(self.source, f"it sent no key frame for {KEY_FRAME_SECONDS:.0f} s")
            yield from _decode(codec, None)
        except (av.FFmpegError, OSError) as error:
            raise _failure(self.source, error) from None

    def _packets(self) -> Iterator[av.Packet]:
        for packet in self.container.demux(self.stream):
            self.decoding.heartbeat()
            if packet.size:  # V4L2 empties a damaged buffer, and a decoder takes an empty packet for the end
                yield packet


class Pipe(io.RawIOBase):
    """A file object that gives these chunks in turn, and cannot seek. An error ends it, and is kept in `error`.

    So a decoder gives up the frames that it still holds before the error is dealt with.
    """

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.error: UserError | None = None
        self._chunks = iter(chunks)
        self._chunk = io.BytesIO()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        while not (data := self._chunk.read(size)):
            try:
                self._chunk = io.BytesIO(next(self._chunks))
            except StopIteration:
                break
            except UserError as error:
                self.error = error
                break
        return data

    @contextlib.contextmanager
    def video(self, decoding: Decoding, container_format: str | None = None) -> Iterator[Video]:
        try:
            with Video(decoding, self, container_format, QUICK_START) as video:
                yield video
        except UserError as error:
            raise self.error or error from None
        if self.error:
            raise self.error


def unreadable(source: Source, cause: str) -> UserError:
    """The error for a source that gives no frames."""
    fix = FIXES.get(source.kind, "check the address, the password and the camera")
    if source.kind == "file":
        return UserError(f"{source.shown} is not a readable video or image ({cause}); {fix}.")
    return UserError(f"{source.shown} cannot be read ({cause}); {fix}.")


def _failure(source: Source, error: av.FFmpegError | OSError) -> UserError:
    return unreadable(source, "timed out" if isinstance(error, av.ExitError) else error.strerror or "no cause given")


def _decode(codec: av.VideoCodecContext, packet: av.Packet | None) -> list[av.VideoFrame]:
    try:
        return codec.decode(packet)
    except av.InvalidDataError:  # one damaged packet does not end a video
        return []


def _main_stream(container: av.container.InputContainer) -> av.VideoStream:
    """FFmpeg's choice, unless that is cover art or a preview beside a longer stream."""
    best = container.streams.best("video")
    longest = max(map(_stated_seconds, container.streams.video))
    return max(container.streams.video, key=lambda stream: (_stated_seconds(stream) >= longest / 2, stream is best))


def _stated_seconds(stream: av.VideoStream) -> float:
    if stream.frames == 1 or stream.disposition & av.stream.Disposition.attached_pic:
        return 0
    with contextlib.suppress(KeyError, ValueError):  # Matroska states it in a tag
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
        return 3600 * hours + 60 * minutes + seconds
    return float(stream.duration * stream.time_base) if stream.duration and stream.time_base else 1

"""Gives each frame of a recording or of a live stream its time of capture."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from pathlib import PurePath
from typing import Protocol

import av

from hpq_edge.times import named_time, tagged_time, untagged_time

TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time", "date_recorded", "date")  # the most exact first
ASSUMED_RATE = 25  # as FFmpeg does for a stream that states none
TICK = 0.001  # the archive keeps milliseconds, and no two frames of a video share one
JUMP_SECONDS = 2.0  # stamps that go back further than this have started anew
DECODE_ORDER_FORMATS = ("avi", "asf")  # these stamp packets in the order of decoding, not of showing
UNSTAMPED_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc", "yuv4mpegpipe")  # any stamps are made up

WAITED_SECONDS = 0.002  # a packet that takes this long was not in the socket yet
OFFSETS_KEPT = 16  # fewer would follow the network's delays, and more would lag behind a camera's wrong rate
MOST_HELD_PACKETS = 600
NAP_SECONDS = 0.25
SOCKET_BYTES = 128_000  # what is sure to fit there during a nap


class Clock(Protocol):
    """Times one video's pictures, in order."""

    def watch(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """Passes the stream's packets on, and may learn from when they arrive."""

    def time_of(self, picture: av.VideoFrame, is_calm: bool) -> float:
        """The time of the next picture. `is_calm` says that nothing has moved for a while."""


def frame_period(stream: av.VideoStream) -> float:
    return 1 / float(stream.guessed_rate or ASSUMED_RATE)


def recording_start(stream: av.VideoStream, path: PurePath, written: Callable[[], float]) -> float:
    """When a recording began: by its tags, else by its name, else by `written()`, when its writing began."""
    container = stream.container
    if container.format.name == "dhav" and stream.start_time and stream.time_base:  # stamps are the local time
        wall = datetime.fromtimestamp(float(stream.start_time * stream.time_base), timezone.utc)
        return wall.replace(tzinfo=None).timestamp()
    tags = {name.lower(): value for name, value in {**stream.metadata, **container.metadata}.items()}
    for name in TIME_TAGS:
        if (tagged := tagged_time(tags.get(name, "").partition(";")[0])) is not None:
            return tagged
    return named_time(path) or untagged_time(path, written())


class RecordingClock:
    """Counts from a known start by the recording's stamps, or by its frame rate where it has none."""

    def __init__(self, stream: av.VideoStream, start: float) -> None:
        self._start = start
        self._tick = float(stream.time_base or 0)
        self._period = frame_period(stream)
        self._by_decoding = stream.container.format.name in DECODE_ORDER_FORMATS
        self._zero: float | None = None  # the stamp that stands for the start
        self._offset = -self._period  # of the last frame

    def watch(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        return packets

    def time_of(self, picture: av.VideoFrame, is_calm: bool) -> float:
        ticks = picture.dts if self._by_decoding else picture.pts
        expected = self._offset + self._period
        if ticks is None:
            self._offset = expected
        else:
            stamp = ticks * self._tick
            if self._zero is None or stamp - self._zero < self._offset - JUMP_SECONDS:
                self._zero = stamp - expected
            self._offset = max(stamp - self._zero, self._offset + TICK)
        return self._start + self._offset


class LiveClock:
    """Places a camera's stamps on this machine's clock, so that frames which arrive in a burst keep their spacing.

    The packets that were delayed the least give the offset between the two clocks.

    With `may_nap`, a still camera is read a few frames at a time, since waking for each costs as much as decoding it.
    """

    def __init__(self, stream: av.VideoStream, *, may_nap: bool = False) -> None:
        self._tick = float(stream.time_base or 0)
        self._period = frame_period(stream)
        self._has_stamps = stream.container.format.name not in UNSTAMPED_FORMATS
        self._may_nap = may_nap and self._has_stamps
        self._is_calm = False
        self._offsets: deque[float] = deque(maxlen=OFFSETS_KEPT)
        self._packet_stamp = 0.0
        self._frame_stamp: float | None = None
        self._last = 0.0  # the last frame's time, on the monotonic clock

    def watch(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        if not self._has_stamps:
            yield from packets
            return
        timed = self._timed(packets)
        # What a server sends first is its backlog. How old that is shows only once a packet has to be waited for.
        held = []
        try:
            for packet, waited in timed:
                held.append(packet)
                if (waited and len(held) > 1) or len(held) >= MOST_HELD_PACKETS:
                    break
        except av.FFmpegError:
            yield from held
            raise
        yield from held
        del held
        began, received, most_received = time.monotonic(), 0, 0.0  # bytes in a nap's length of time
        for packet, waited in timed:
            received += packet.size
            most_received = max(most_received, received)
            if time.monotonic() - began > NAP_SECONDS:
                began, received = time.monotonic(), 0
                most_received *= 0.995  # a large key frame is forgotten in about a minute
            if self._may_nap and self._is_calm and waited and most_received < SOCKET_BYTES:
                time.sleep(NAP_SECONDS)
            yield packet

    def time_of(self, picture: av.VideoFrame, is_calm: bool) -> float:
        self._is_calm = is_calm
        now = taken = time.monotonic()
        if self._offsets and self._frame_stamp is not None:
            self._frame_stamp = self._frame_stamp + self._period if picture.pts is None else picture.pts * self._tick
            taken = min(now, self._frame_stamp + min(self._offsets))
        self._last = max(taken, self._last + TICK) if taken < now else now
        return time.time() - (now - self._last)

    def _timed(self, packets: Iterator[av.Packet]) -> Iterator[tuple[av.Packet, bool]]:
        """Each packet, and whether it had to be waited for."""
        asked = time.monotonic()
        for packet in packets:
            now = time.monotonic()
            waited = now - asked > WAITED_SECONDS
            if packet.pts is not None:
                self._learn(packet.pts * self._tick, now, waited)
            yield packet, waited
            asked = time.monotonic()

    def _learn(self, stamp: float, now: float, waited: bool) -> None:
        if self._frame_stamp is None:  # an RTSP stream's first frame has no stamp, and comes just before this one
            self._frame_stamp = stamp - 2 * self._period
        if stamp < self._packet_stamp - JUMP_SECONDS:
            self._offsets.clear()
        self._packet_stamp = stamp
        if waited or not self._offsets or now - stamp < min(self._offsets):
            self._offsets.append(now - stamp)

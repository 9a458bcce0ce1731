"""HTTP Live Streaming. The playlist is followed here, so that each segment is fetched once and has its own time."""

import hashlib
import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urljoin

import m3u8

from hpq_device.capture.decoding.clocks import RecordingClock
from hpq_device.capture.decoding.http import Server
from hpq_device.capture.decoding.request import Decoding, Download, Opening
from hpq_device.capture.decoding.video import Pipe, unreadable
from hpq_device.records import Frame

POLL_SECONDS = 0.5
FIRST_SEGMENTS = 3  # a stream that was never read starts this far from its end, as players do
LATE_SEGMENTS = 3  # a playlist that has not grown for this many has stopped
CLOCK_TRUST_SECONDS = 60.0  # a playlist whose dates are further from now comes from a clock that is wrong
DRIFT_SECONDS = 0.5  # the count by durations may stray this far from the playlist's dates


class Segment(NamedTuple):
    """A piece of the stream, with its sequence number and the time at which it starts."""

    number: int
    start: float
    entry: m3u8.Segment
    joins: bool = False  # it goes on from the one before, so the same decoder takes it


def frames(decoding: Decoding, server: Server) -> Iterator[Frame]:
    playlist = _Playlist(decoding, server)
    if playlist.entries.is_endlist:
        segments = _recording(decoding, playlist)
    else:
        decoding.opened(Opening(live=True, is_playlist=True))
        segments = playlist.follow()
    position = fetched = 0
    last_number: int | None = None

    def contents(run: Iterator[Segment]) -> Iterator[bytes]:
        nonlocal fetched, last_number
        for place, segment in enumerate(run):
            if last_number is not None and segment.number > last_number + 1:
                decoding.missed((segment.number - last_number - 1) * position // fetched)
            if place == 0 and segment.entry.init_section:
                yield playlist.fetch(segment.entry.init_section)
            yield playlist.fetch(segment.entry)
            fetched += 1
            last_number = segment.number

    for start, run in _runs(segments):
        with Pipe(contents(run)).video(decoding) as video:
            for frame in video.frames(RecordingClock(video.stream, start)):
                yield frame._replace(position=position)
                position += 1


def _recording(decoding: Decoding, playlist: "_Playlist") -> Iterator[Segment]:
    """The segments of a playlist that has ended, unless it is known."""
    segments = playlist.timed(playlist.dated_end() or time.time())
    if not segments:
        raise unreadable(decoding.source, "its playlist is empty")
    microseconds = round(playlist.seconds * 1e6)
    content = hashlib.sha256(b"%d" % microseconds + playlist.fetch(segments[0].entry)).digest()[:16]
    decoding.opened(Opening(live=False, is_playlist=True, download=Download(content, None, 0, microseconds)))
    return iter([] if content == decoding.request.known_content else segments)


def _runs(segments: Iterator[Segment]) -> Iterator[tuple[float, Iterator[Segment]]]:
    """Groups the segments that join, and gives each group's start."""
    first: tuple[int, float] | None = None

    def first_of_its_run(segment: Segment) -> tuple[int, float]:
        nonlocal first
        if first is None or not segment.joins:
            first = segment.number, segment.start
        return first

    for (_, start), run in itertools.groupby(segments, first_of_its_run):
        yield start, run


class _Playlist:
    """A media playlist. Of several qualities, the best is taken."""

    def __init__(self, decoding: Decoding, server: Server) -> None:
        self._decoding = decoding
        self._server = server
        self._address = server.address
        self._range_ends: dict[str, int] = {}
        self._load()
        if self.entries.is_variant and self.entries.playlists:
            best = max(self.entries.playlists, key=lambda variant: variant.stream_info.bandwidth or 0)
            self._address = urljoin(self._base, best.uri)
            self._load()

    @property
    def seconds(self) -> float:
        return sum(entry.duration or 0 for entry in self.entries.segments)

    def dated_end(self) -> float | None:
        """When the newest segment ended, if the playlist has dates."""
        newest = self.entries.segments[-1] if self.entries.segments else None
        if newest is None or newest.current_program_date_time is None:
            return None
        return newest.current_program_date_time.timestamp() + (newest.duration or 0)

    def timed(self, end: float) -> list[Segment]:
        """The segments that hold video, given when the newest ended."""
        segments, start, joins = [], end - self.seconds, False
        for number, entry in enumerate(self.entries.segments, self.entries.media_sequence or 0):
            if not entry.gap_tag:
                segments.append(Segment(number, start, entry, joins and not entry.discontinuity))
            joins = not entry.gap_tag
            start += entry.duration or 0
        return segments

    def follow(self) -> Iterator[Segment]:
        """A live playlist's segments, from where the stream was last read."""
        end = self._trusted_end()
        if end is None:  # a segment ends when it appears, and nothing else tells when that was
            self._wait_for_more()
        unread = self._unread(self.timed(end or time.time()), is_dated=end is not None)
        last: Segment | None = None
        while True:
            for segment in unread:
                last = segment if last is None else self._after(last, segment)
                yield last
            if self.entries.is_endlist:
                return
            newest = self._newest_number()
            self._wait_for_more()
            unread = [segment for segment in self.timed(self._trusted_end() or time.time()) if segment.number > newest]

    def fetch(self, entry: m3u8.Segment | m3u8.model.InitializationSection) -> bytes:
        key = getattr(entry, "key", None)
        if key and key.method != "NONE":
            raise unreadable(self._decoding.source, "its HLS is encrypted, which is not supported")
        address, byte_range = urljoin(self._base, entry.uri), None
        if entry.byterange:
            length, _, stated = entry.byterange.partition("@")
            first = int(stated) if stated else self._range_ends.get(address, 0)
            self._range_ends = {address: first + int(length)}
            byte_range = f"{first}-{first + int(length) - 1}"
        self._decoding.heartbeat()
        return self._server.fetch(address, byte_range)

    def _unread(self, segments: list[Segment], is_dated: bool) -> list[Segment]:
        after = self._decoding.request.after
        if not after or after > time.time():
            return segments[-FIRST_SEGMENTS:]
        if is_dated:  # the frames that were read are then passed over one by one
            return [segment for segment in segments if segment.start + segment.entry.duration > after]
        unread = [segment for segment in segments if segment.start + segment.entry.duration / 2 > after]
        return [segment._replace(start=max(segment.start, after + 0.01)) for segment in unread]

    def _after(self, last: Segment, segment: Segment) -> Segment:
        """Counts on from the last segment, unless there is a gap or the count has strayed from the clock."""
        counted = last.start + last.entry.duration
        allowed = DRIFT_SECONDS if self._trusted_end() else DRIFT_SECONDS + 2 * self._target_seconds()
        if segment.number == last.number + 1 and abs(segment.start - counted) < allowed:
            return segment._replace(start=counted, joins=not segment.entry.discontinuity)
        return segment._replace(joins=False)

    def _trusted_end(self) -> float | None:
        end = self.dated_end()
        return end if end and abs(time.time() - end) < CLOCK_TRUST_SECONDS + self._target_seconds() else None

    def _wait_for_more(self) -> None:
        newest = self._newest_number()
        deadline = time.monotonic() + LATE_SEGMENTS * max(2, self._target_seconds())
        while self._newest_number() == newest and not self.entries.is_endlist:
            if time.monotonic() > deadline:
                raise unreadable(self._decoding.source, "its playlist has stopped growing")
            self._decoding.wait(POLL_SECONDS)
            self._load()
        if self._newest_number() < newest:
            raise unreadable(self._decoding.source, "its playlist has started anew")

    def _newest_number(self) -> int:
        return (self.entries.media_sequence or 0) + len(self.entries.segments) - 1

    def _target_seconds(self) -> float:
        return self.entries.target_duration or 10

    def _load(self) -> None:
        with self._server.get(self._address) as response:
            self._base: str = response.url
            text = self._server.rest_of(response)
        try:
            self.entries = m3u8.loads(text.decode("utf-8-sig", errors="replace"))
        except (ValueError, KeyError, IndexError) as error:
            raise unreadable(self._decoding.source, "its playlist is damaged") from error

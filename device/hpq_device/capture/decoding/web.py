"""What an http:// URL can be: a snapshot camera, a live stream, an HLS playlist or a recording.

What the server does tells them apart, since neither names nor content types can be relied on.
"""

import contextlib
import email.utils
import hashlib
import io
import itertools
import time
from collections.abc import Iterator
from pathlib import PurePath
from urllib.parse import unquote, urlsplit

from hpq_device.capture.decoding import clocks, hls
from hpq_device.capture.decoding.http import RemoteFile, Response, Server
from hpq_device.capture.decoding.request import Decoding, Download, Opening
from hpq_device.capture.decoding.video import Pipe, Video
from hpq_device.records import Frame
from hpq_edge.images import JPEG_END, JPEG_START, read_image

SNAPSHOT_FPS = 1.0  # unless `fps` is set
IMAGE_STARTS = (JPEG_START, b"\x89PNG", b"BM")
HEAD_BYTES = 1 << 18  # a recording is known by these and its length
BEGINNING = slice(1024, 17_408)  # these stay while it grows; a recorder rewrites the first few
# With no stated length, a body that ends within these seconds, or brings these bytes in them, is no camera's.
TRIAL_SECONDS, TRIAL_BYTES = 1.5, 32_000_000
ENDLESS_LENGTH = 2**31 - 1  # some cameras state this length, or more, for a stream that has none


def frames(decoding: Decoding) -> Iterator[Frame]:
    server = Server(decoding.source)
    with server.get() as response:
        if response.headers.get_content_maintype() == "multipart":
            yield from _live_frames(decoding, Pipe(server.chunks(response)))
            return
        length = _stated_length(response)
        head, is_finite = _read_ahead(server, response, length)
        if head.lstrip(b"\xef\xbb\xbf").startswith(b"#EXTM3U"):
            yield from hls.frames(decoding, server)
        elif _is_one_image(response, head):
            yield from _snapshots(decoding, server, head + server.rest_of(response))
        elif is_finite:
            yield from _recorded_frames(decoding, server, response, head, length)
        else:
            yield from _live_frames(decoding, Pipe(itertools.chain([head], server.chunks(response))))


def _stated_length(response: Response) -> int | None:
    is_a_file = "ETag" in response.headers or "Last-Modified" in response.headers
    return response.length if response.length and (response.length < ENDLESS_LENGTH or is_a_file) else None


def _read_ahead(server: Server, response: Response, length: int | None) -> tuple[bytes, bool]:
    """The start of the body, and whether the body is finite."""
    head, began = io.BytesIO(), time.monotonic()
    for chunk in server.chunks(response):
        if head.write(chunk) and head.tell() >= (HEAD_BYTES if length else TRIAL_BYTES):
            break
        if not length and time.monotonic() - began > TRIAL_SECONDS:
            return head.getvalue(), False
    return head.getvalue(), True


def _is_one_image(response: Response, head: bytes) -> bool:
    is_image = head.startswith(IMAGE_STARTS) or response.headers.get_content_maintype() == "image"
    return is_image and JPEG_END + JPEG_START not in head


def _snapshots(decoding: Decoding, server: Server, image: bytes) -> Iterator[Frame]:
    source = decoding.source
    period = 1 / (decoding.request.fps or SNAPSHOT_FPS)
    decoding.opened(Opening(live=not decoding.request.once))
    asked = time.monotonic()
    for position in itertools.count():
        taken = time.time()
        picture = read_image(image, decoding.size, source.shown, source.region)
        yield Frame(picture.pixels, taken, source.shown, position, whole_size=picture.whole_size)
        if decoding.request.once:
            return
        decoding.wait(asked + period - time.monotonic())
        asked = time.monotonic()
        image = server.fetch()


def _live_frames(decoding: Decoding, pipe: Pipe) -> Iterator[Frame]:
    with pipe.video(decoding) as video:
        decoding.opened(Opening(live=True))
        yield from video.frames(clocks.LiveClock(video.stream, may_nap=True))


def _recorded_frames(
    decoding: Decoding, server: Server, response: Response, head: bytes, length: int | None
) -> Iterator[Frame]:
    size = length or min(len(head), TRIAL_BYTES)
    content = hashlib.sha256(b"%d" % size + head[:HEAD_BYTES]).digest()[:16]
    download = Download(content, hashlib.sha256(head[BEGINNING]).digest()[:16], size)
    if content == decoding.request.known_content:
        decoding.opened(Opening(live=False, download=download))
        return
    with contextlib.ExitStack() as stack:
        if length:
            video = stack.enter_context(
                Video(decoding, stack.enter_context(RemoteFile(server, response, head, length)))
            )
        elif len(head) < TRIAL_BYTES:
            video = stack.enter_context(Video(decoding, io.BytesIO(head)))
        else:
            video = stack.enter_context(Pipe(itertools.chain([head], server.chunks(response))).video(decoding))
        microseconds = video.container.duration
        decoding.opened(Opening(live=False, download=download._replace(microseconds=microseconds)))
        name = PurePath(unquote(urlsplit(server.address).path))
        start = clocks.recording_start(video.stream, name, lambda: _modified(response) - (microseconds or 0) / 1e6)
        yield from video.frames(clocks.RecordingClock(video.stream, start))


def _modified(response: Response) -> float:
    stated = email.utils.parsedate_tz(response.headers.get("Last-Modified", ""))
    return min(email.utils.mktime_tz(stated), time.time()) if stated else time.time()

"""Image and video files. The content decides between the two, whatever the name says."""

import time
from collections.abc import Iterator
from pathlib import Path

from hpq_device.capture.decoding.request import Decoding
from hpq_device.records import Frame
from hpq_edge.errors import UserError
from hpq_edge.images import NotAnImageError, named_as_image, read_image
from hpq_edge.times import untagged_time

MJPEG_SUFFIXES = (".mjpeg", ".mjpg")  # such a video begins like a photograph


def frames(decoding: Decoding) -> Iterator[Frame]:
    path = Path(decoding.source.location)
    if path.suffix.lower() in MJPEG_SUFFIXES:
        yield from _video_frames(decoding, path, None)
        return
    try:
        picture = read_image(path, decoding.size, region=decoding.source.region)
    except NotAnImageError as error:
        yield from _video_frames(decoding, path, error if named_as_image(path) else None)
        return
    taken = picture.time or untagged_time(path, _modified(path))
    if decoding.wants(0, taken):
        yield Frame(picture.pixels, taken, decoding.source.shown, 0, is_photo=True, whole_size=picture.whole_size)


def _video_frames(decoding: Decoding, path: Path, as_image: UserError | None) -> Iterator[Frame]:
    """`as_image` is the error to give if the file is no video either."""
    from hpq_device.capture.decoding import clocks
    from hpq_device.capture.decoding.video import Video

    def seconds() -> float:
        if video.container.duration:
            return video.container.duration / 1e6
        with Video(decoding, str(path)) as again:
            return again.measure_seconds()

    try:
        video = Video(decoding, str(path))
    except UserError as error:
        raise as_image or error from None
    with video:
        start = decoding.request.progress.start
        if start is None:
            start = clocks.recording_start(video.stream, path, lambda: _modified(path) - seconds())
        yield from video.frames(clocks.RecordingClock(video.stream, start))


def _modified(path: Path) -> float:
    try:
        return min(path.stat().st_mtime, time.time())  # a file server's clock may be ahead
    except OSError as error:
        raise UserError(f"{path} went away while it was read ({error.strerror}).") from error

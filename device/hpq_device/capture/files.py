"""Frames from image files, video files and folders of them."""

import itertools
import random
import time
from collections.abc import Iterator
from pathlib import Path

from hpq_device.capture import demo
from hpq_device.capture.frame import Frame, Wanted, every_frame
from hpq_device.capture.sources import Source
from hpq_edge.errors import UserError
from hpq_edge.folders import media_files, printable, report_skipped
from hpq_edge.images import NotAnImageError, named_as_image, read_image
from hpq_edge.regions import Region


def file_frames(
    path: Path, size: int, region: Region | None = None, wanted: Wanted = every_frame, repeats: bool = False
) -> Iterator[Frame]:
    """The content decides between image and video, whatever the name says."""
    shown = printable(path)
    try:
        picture = read_image(path, size, region=region)
    except NotAnImageError as error:
        not_an_image = error
    else:
        if wanted(0, taken := picture.time or time.time()):
            yield Frame(picture.pixels, taken, shown, 0, still=True)
        return
    from hpq_device.capture.video import Video  # slow to import, and photographs never need it

    try:
        video = Video(Source("file", str(path), shown, path.stem, region=region))
    except UserError:
        if named_as_image(path):
            raise not_an_image from None
        raise
    with video:
        yield from video.frames(size, wanted, repeats)


def source_frames(sources: list[Source], size: int, shuffle: bool = False) -> Iterator[Frame]:
    """Everything in finite sources, once. A bad file in a folder is reported and skipped."""
    parts: list[tuple[Source, Path | None]] = []
    for source in sources:
        paths = media_files(Path(source.location)) if source.kind == "folder" else [None]
        parts += [(source, path) for path in paths]
    if shuffle:
        random.Random(0).shuffle(parts)
    unread = set(sources)
    for source, path in parts:
        try:
            yield from _whole(source.member(path) if path else source, size)
            unread.discard(source)
        except UserError as error:
            if not path:
                raise
            report_skipped(path, error)
    if unread:
        raise UserError(f"The folder {unread.pop().shown} holds no readable image or video; choose another.")


def _whole(source: Source, size: int) -> Iterator[Frame]:
    if source.kind == "demo":
        yield from itertools.islice(demo.demo_frames(size, region=source.region), demo.ONE_TOUR)
    elif source.kind == "file":
        yield from file_frames(Path(source.location), size, region=source.region)
    else:
        from hpq_device.capture.video import Video

        with Video(source) as video:
            if video.live:
                raise UserError(f"{source.shown} never ends; give files or folders, or use `hpq-edge daemon`.")
            yield from video.frames(size)

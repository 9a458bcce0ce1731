"""Frames from image files, video files and folders of them."""

import hashlib
import itertools
import logging
import os
import random
import time
from collections.abc import Iterator
from pathlib import Path

from hpq_device.streams import demo
from hpq_device.streams.frame import Frame
from hpq_device.streams.sources import Source
from hpq_device.streams.video import Video
from hpq_edge.errors import UserError
from hpq_edge.folders import media_files, printable
from hpq_edge.images import IMAGE_SUFFIXES, NotAnImageError, read_image

log = logging.getLogger(__name__)


def fingerprint(path: Path, status: os.stat_result) -> bytes:
    """Changes when the file does."""
    return hashlib.blake2b(os.fsencode(f"{path}|{status.st_size}|{status.st_mtime_ns}"), digest_size=12).digest()


def file_frames(path: Path, size: int, skip: int = 0) -> Iterator[Frame]:
    """The content decides between image and video, whatever the name says."""
    if skip and path.suffix.lower() in IMAGE_SUFFIXES:
        return  # or a restart would decode a whole stored folder for nothing
    shown = printable(path)
    try:
        picture = read_image(path, size)
    except NotAnImageError:
        if path.suffix.lower() in IMAGE_SUFFIXES:
            raise
    else:
        if not skip:
            yield Frame(picture.pixels, picture.time or time.time(), shown, 0, still=True)
        return
    with Video(Source("file", str(path), shown, path.stem)) as video:
        yield from video.frames(size, lambda position: position >= skip)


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
            yield from file_frames(path, size) if path else _whole(source, size)
            unread.discard(source)
        except UserError as error:
            if not path:
                raise
            log.warning("Skipped: %s", error)
    if unread:
        raise UserError(f"The folder {unread.pop().shown} holds no readable image or video; choose another.")


def _whole(source: Source, size: int) -> Iterator[Frame]:
    if source.kind == "demo":
        yield from itertools.islice(demo.demo_frames(size), demo.ONE_TOUR)
    elif source.kind == "file":
        yield from file_frames(Path(source.location), size)
    else:
        with Video(source) as video:
            if video.live:
                raise UserError(f"{source.shown} never ends; give files or folders, or use `hpq-edge daemon`.")
            yield from video.frames(size)

"""Frames from image files, video files and folders of them."""

import hashlib
import itertools
import logging
import os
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


def source_frames(source: Source, size: int) -> Iterator[Frame]:
    """Everything in a finite source, once. A bad file in a folder is reported and skipped."""
    if source.kind == "demo":
        yield from itertools.islice(demo.demo_frames(size), demo.ONE_TOUR)
        return
    if source.kind == "url":
        with Video(source) as video:
            if video.live:
                raise UserError(f"{source.shown} never ends; give files or folders, or use `hpq-edge daemon`.")
            yield from video.frames(size)
        return
    if source.kind == "file":
        yield from file_frames(Path(source.location), size)
        return
    found = False
    for path in media_files(Path(source.location)):
        try:
            yield from file_frames(path, size)
            found = True
        except UserError as error:
            log.warning("Skipped: %s", error)
    if not found:
        raise UserError(f"The folder {source.shown} holds no readable image or video; choose another.")

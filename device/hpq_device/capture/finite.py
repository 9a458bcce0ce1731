"""Frames for the commands: everything in some files, folders or URLs, once, decoded in this process."""

import logging
import random
from collections.abc import Iterator
from pathlib import Path

from hpq_device.capture.decoding import feeds
from hpq_device.capture.decoding.request import Decoding, Request
from hpq_device.capture.sources import Source, parse_source
from hpq_device.records import Frame
from hpq_edge.errors import UserError
from hpq_edge.folders import OtherFiles, media_files, report_skipped
from hpq_edge.regions import Region

log = logging.getLogger(__name__)


def file_frames(path: Path, size: int, region: Region | None = None, repeats: bool = False) -> Iterator[Frame]:
    """The frames of one image or video file."""
    source = Source("file", str(path), parse_source(str(path)).shown, path.stem, region=region)
    return feeds.frames(Decoding(Request(source, repeats=repeats), size))


def source_frames(sources: list[Source], size: int, shuffle: bool = False) -> Iterator[Frame]:
    """The frames of each source in turn. A bad file in a folder is reported and skipped."""
    parts: list[tuple[Source, Path | None]] = []
    others = OtherFiles()
    for source in sources:
        paths = media_files(Path(source.location), others) if source.kind == "folder" else [None]
        parts += [(source, path) for path in paths]
    if others.count > 1:
        log.info("Passed over %d files that are not images or videos.", others.count)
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


def never_ends(source: Source) -> UserError:
    return UserError(f"{source.shown} never ends; give files or folders, or use `hpq-edge daemon`.")


def _whole(source: Source, size: int) -> Iterator[Frame]:
    decoding = Decoding(Request(source), size)
    for frame in feeds.frames(decoding):
        if decoding.live:
            raise never_ends(source)
        yield frame

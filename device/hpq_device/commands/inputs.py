"""The files and folders that commands are given."""

from collections.abc import Iterable, Iterator

from hpq_device.streams.files import source_frames
from hpq_device.streams.frame import Frame
from hpq_device.streams.sources import Source, parse_source
from hpq_edge.console import live_line
from hpq_edge.errors import UserError


def finite_sources(texts: Iterable[str]) -> list[Source]:
    sources = [parse_source(text) for text in texts]
    for source in sources:
        if source.kind == "camera":
            raise UserError(f"{source.shown} never ends; give files or folders, or use `hpq-edge daemon`.")
    return sources


def counted_frames(sources: list[Source], size: int, shuffle: bool = False) -> Iterator[Frame]:
    """Every frame, with a running count on standard error."""
    with live_line(log_seconds=5) as show:
        for count, frame in enumerate(source_frames(sources, size, shuffle)):
            show(f"{count:,} frames read, now at {frame.source}")
            yield frame

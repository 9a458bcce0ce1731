"""The files and folders that commands are given."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from hpq_device.streams.files import source_frames
from hpq_device.streams.frame import Frame
from hpq_device.streams.sources import Source, parse_source
from hpq_edge.console import live_line
from hpq_edge.errors import UserError
from hpq_edge.regions import named_region


def finite_sources(texts: Iterable[str], region: str | None = None) -> list[Source]:
    sources = [replace(parse_source(text), region=named_region(region)[1] if region else None) for text in texts]
    for source in sources:
        if source.kind in ("camera", "csi"):
            raise UserError(f"{source.shown} never ends; give files or folders, or use `hpq-edge daemon`.")
    return sources


def counted_frames(sources: list[Source], size: int, shuffle: bool = False) -> Iterator[Frame]:
    """Every frame, with a running count on standard error."""
    with live_line(log_seconds=5) as show:
        for count, frame in enumerate(source_frames(sources, size, shuffle)):
            show(f"{count:,} frames read, now at {frame.source}")
            yield frame

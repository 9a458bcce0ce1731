"""The files and folders that commands are given."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from hpq_device.capture.files import source_frames
from hpq_device.capture.frame import Frame
from hpq_device.capture.sources import Source, parse_source
from hpq_edge.console import live_line
from hpq_edge.errors import UserError
from hpq_edge.options import Invocation
from hpq_edge.regions import Region, named_regions, region_of


def finite_sources(call: Invocation, texts: Iterable[str], stream: str | None = None) -> list[Source]:
    region = _region(call, stream)
    sources = [replace(parse_source(text), region=region) for text in texts]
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


def _region(call: Invocation, stream: str | None) -> Region | None:
    """A settings file's regions are the daemon's: these pictures may be cut already."""
    regions = named_regions(call.settings.daemon.region if "region" in call.typed else ())
    if len(set(regions.values())) <= 1:
        return next(iter(regions.values()), None)
    if stream is None:
        raise UserError("A picture can be cut to one region only; give just the --region of the stream that it shows.")
    return region_of(stream, regions)

"""The files and folders that commands are given, and the regions that they are cut to."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from hpq_device.capture.finite import never_ends, source_frames
from hpq_device.capture.sources import Source, configured, parse_source, require_present
from hpq_device.records import Frame
from hpq_device.search.crops import Crop, crops_for
from hpq_device.store.database import Connection
from hpq_edge.console import live_line
from hpq_edge.errors import UserError
from hpq_edge.options import Invocation
from hpq_edge.regions import Region, StreamRegion, named_regions, region_of


def finite_sources(call: Invocation, texts: Iterable[str]) -> list[Source]:
    sources = [configured(parse_source(text), call.settings.daemon) for text in texts]
    for source in sources:
        if source.kind in ("usb", "csi"):
            raise never_ends(source)
        require_present(source)
    return sources


def counted_frames(sources: list[Source], size: int, region: Region | None, shuffle: bool = False) -> Iterator[Frame]:
    """Every frame, with a running count on standard error."""
    cut_sources = [replace(source, region=region) for source in sources]
    with live_line(log_seconds=5) as show:
        for count, frame in enumerate(source_frames(cut_sources, size, shuffle)):
            show(f"{count:,} frames read, now at {frame.source}")
            yield frame


def typed_crop(call: Invocation, stream: str | None = None) -> Crop | None:
    """The crop that `--region` asks for, which is made whatever the picture's shape."""
    if "region" not in call.typed_settings:
        return None
    regions = named_regions(call.settings.daemon.region)
    if len(set(regions.values())) <= 1:
        return Crop(next(iter(regions.values()), None))
    if stream is None:
        raise UserError("A picture can be cut to one region only; give just the --region of the stream that it shows.")
    return Crop(region_of(stream, regions))


def sole_region(call: Invocation, db: Connection, model_size: int) -> Region | None:
    """For a command that names no stream: the typed region, or the one that a settings file gives all its streams."""
    if crop := typed_crop(call):
        return crop.region
    regions = named_regions(call.settings.daemon.region)
    if len(regions) != 1 or ("" not in regions and len(call.settings.daemon.stream) > 1):
        return None
    [(stream, region)] = regions.items()
    crops = crops_for(db, model_size, regions, stream or None)
    return crops[0].region if len(crops) == 1 else StreamRegion(region.text, None, model_size)

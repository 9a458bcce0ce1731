"""Says how to cut a picture that a user brings, so that it shows what each stream's stored frames show."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from hpq_device.store import streams
from hpq_device.store.database import Connection
from hpq_edge.regions import Region, StreamRegion, region_of


class Cut(NamedTuple):
    """A region, or None for the whole picture, and the streams that it is for, or None for all."""

    region: Region | None
    streams: frozenset[str] | None = None


def cuts_for(db: Connection, model_size: int, configured: Mapping[str, Region], only: str | None = None) -> list[Cut]:
    """A cut for each distinct region among the streams, or for the stream `only`.

    `configured` are the regions in a settings file, by name. They count before those that a daemon last ran with.
    """
    stored = {stream.name: stream for stream in streams.listing(db)}
    by_region: dict[Region | None, set[str]] = defaultdict(set)
    for name in [only] if only else sorted({*stored, *configured} - {""}) or [""]:
        stream = stored.get(name)
        region = region_of(name, configured)
        text = region.text if region else stream and stream.region
        by_region[StreamRegion(text, stream and stream.frame_size, model_size) if text else None].add(name)
    if len(by_region) == 1:
        return [Cut(next(iter(by_region)))]
    return [Cut(region, frozenset(names)) for region, names in by_region.items()]

"""Says how to crop a picture that a user brings, so that it shows what each stream's stored frames show."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from hpq_device.store import streams
from hpq_device.store.database import Connection
from hpq_edge.regions import Region, StreamRegion, region_of

UNNAMED = ""  # a region that a settings file gives to every stream is under this name


class Crop(NamedTuple):
    """A region, or None for the whole picture, and the streams that it is for, or None for all."""

    region: Region | None
    streams: frozenset[str] | None = None


def crops_for(db: Connection, model_size: int, configured: Mapping[str, Region], only: str | None = None) -> list[Crop]:
    """A crop for each distinct region among the streams, or for the stream `only`.

    `configured` are the regions in a settings file, by name. They count before those that a daemon last ran with.
    """
    stored = {stream.name: stream for stream in streams.listing(db)}
    by_region: dict[Region | None, set[str]] = defaultdict(set)
    names = [only] if only else sorted({*stored, *configured} - {UNNAMED})
    for name in names or [UNNAMED]:
        text, frame_size = (stored[name].region, stored[name].frame_size) if name in stored else (None, None)
        if region := region_of(name, configured):
            text = region.text
        by_region[StreamRegion(text, frame_size, model_size) if text else None].add(name)
    if len(by_region) == 1:
        return [Crop(next(iter(by_region)))]
    return [Crop(region, frozenset(names)) for region, names in by_region.items()]

"""Turns the settings into the daemon's streams, and refuses what can only be a mistake."""

from collections.abc import Iterable
from pathlib import Path

from hpq_device.capture import known_files
from hpq_device.capture.sources import Source, parse_source, parse_streams, require_present
from hpq_device.store import streams
from hpq_device.store.database import Connection
from hpq_edge.errors import UserError
from hpq_edge.settings import DaemonSettings


def daemon_sources(db: Connection, settings: DaemonSettings, once: bool) -> list[Source]:
    """The sources to read. One that is missing is waited for, unless it looks mistyped."""
    sources = parse_streams(settings, streams.sources(db))
    if not sources:
        raise UserError("There is no stream to read; give --stream camera0, or try --stream demo.")
    read_before = {stream.source for stream in streams.listing(db) if stream.frames}
    for text, source in zip(settings.stream, sources, strict=True):
        is_named_by_id = source.kind == "usb" and not source.location.startswith("/dev/video")
        # A lone word that names nothing is more likely a mistyped `camera0` than a share that is not mounted yet.
        may_appear = source.kind == "folder" and ("/" in text or len(sources) > 1)
        if (once and source.kind != "usb") or not (source.shown in read_before or is_named_by_id or may_appear):
            require_present(source)
    return sources


def register(db: Connection, sources: list[Source], read_again: Iterable[str]) -> None:
    """Stores the streams, and forgets the files that are to be read again."""
    with db:
        for source in sources:
            streams.register(db, source.name, source.shown, source.region.text if source.region else None)
        for source in map(parse_source, read_again):
            if not any(_is_within(source, stream) for stream in sources):
                raise UserError(f"--read-again {source.shown} is in none of the streams; give a path that is.")
            known_files.forget(db, source)


def _is_within(part: Source, stream: Source) -> bool:
    if part.url or stream.url:
        return part.shown == stream.shown
    return Path(part.location).is_relative_to(stream.location)

"""Understands what a user gives as a stream."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from hpq_edge.errors import UserError
from hpq_edge.folders import VIDEO_SUFFIXES, printable
from hpq_edge.images import named_as_image
from hpq_edge.regions import Region
from hpq_edge.settings import DaemonSettings
from hpq_edge.tls import Trust
from hpq_edge.urls import SCHEME, Url, parse_url

CAMERAS_BY_ID = Path("/dev/v4l/by-id")
_NAMED = re.compile(r"([^=/:?@]+?) *= *(.+)", re.DOTALL)
Kind = Literal["usb", "csi", "rtsp", "http", "file", "folder", "demo"]
URL_KINDS: dict[str, Kind] = {"rtsp": "rtsp", "rtsps": "rtsp", "http": "http", "https": "http"}


@dataclass(frozen=True)
class Source:
    """Where a stream's frames come from, with the settings that belong to it."""

    kind: Kind
    location: str  # a path or a GStreamer pipeline
    shown: str  # in logs and in the archive, so it holds no password
    name: str
    is_named: bool = False  # by the user
    url: Url | None = None
    region: Region | None = None
    camera_mode: str = ""
    trust: Trust = Trust()  # noqa: RUF009 (it is frozen)

    def member(self, path: Path | str) -> "Source":
        """One of a folder's files."""
        return Source("file", str(path), printable(path), self.name, region=self.region)


def parse_source(text: str) -> Source:
    """The source that SRC or NAME=SRC stands for. A path need not exist: see `require_present`."""
    named = _NAMED.fullmatch(text)
    if named and not os.path.exists(text):  # noqa: PTH110 (Path.exists raises on long URLs)
        return replace(parse_source(named[2]), name=named[1].strip(), is_named=True)
    if sensor := re.fullmatch(r"csi(\d+)", text):
        return Source("csi", sensor[1], text, text)
    if text == "demo":
        return Source("demo", text, text, text)
    if SCHEME.match(text.strip()):
        return _url_source(parse_url(text.strip()))
    if number := re.fullmatch(r"camera(\d+)", text):
        return Source("usb", f"/dev/video{number[1]}", f"/dev/video{number[1]}", text)
    return _path_source(text)


def require_present(source: Source) -> Source:
    """Refuses a file, folder or camera that is not there."""
    if source.kind == "usb" and not Path(source.location).exists():
        raise UserError(f"There is no camera at {source.shown}; plug one in, or try --stream demo.")
    if source.kind in ("file", "folder") and not Path(source.location).exists():
        raise UserError(f"{source.shown} does not exist; check the path, or see --help for what can be read.")
    return source


def parse_streams(settings: DaemonSettings, known: Mapping[str, str]) -> list[Source]:
    """The daemon's sources, each with its name and settings. `known` has the state's streams and their sources."""
    parsed = [parse_source(text) for text in settings.stream]
    names = _names(parsed, known)
    meant = {*names, *(source.name for source in parsed)}
    regions = _by_stream("region", settings.region, meant)
    modes = _by_stream("camera_mode", settings.camera_mode, meant)
    sources = []
    for name, source in zip(names, parsed, strict=True):
        # `clip` still means the stream that had to become `clip-2`, unless another is called so now.
        keys = [name, *([] if source.name in names else [source.name]), ""]
        region = next((Region(regions[key]) for key in keys if key in regions), None)
        mode = next((modes[key] for key in keys if key in modes), "")
        sources.append(replace(configured(source, settings), name=name, region=region, camera_mode=mode))
    return sources


def configured(source: Source, settings: DaemonSettings) -> Source:
    """The source with the settings that say how to reach it."""
    if source.kind == "csi":
        return replace(source, location=settings.csi_pipeline.replace("{sensor}", source.location))
    return replace(source, trust=Trust.from_setting(settings.trusted_certificates))


def by_device_id(source: Source) -> Source:
    """A USB camera under the link that names the device itself, since it can come back under another number."""
    if source.kind == "usb":
        for link in CAMERAS_BY_ID.glob("*"):
            if link.resolve() == Path(source.location):
                return replace(source, location=str(link))
    return source


def _names(sources: list[Source], known: Mapping[str, str]) -> list[str]:
    """A source keeps the name that it had, and another source does not take that name by accident."""
    taken = {**known, **{source.name: source.shown for source in sources if source.is_named}}
    names: list[str] = []
    for source in sources:
        numbered = (f"{source.name}-{number}" for number in itertools.count(2))
        choices = itertools.chain([source.name], numbered)
        name = next(name for name in choices if source.is_named or taken.get(name, source.shown) == source.shown)
        if name in names:
            raise UserError(f"Two streams are called {name}; give each a name of its own, as in --stream door=SRC.")
        taken[name] = source.shown
        names.append(name)
    return names


def _by_stream(setting: str, entries: Iterable[str], streams: set[str]) -> dict[str, str]:
    """Reads each [NAME=]VALUE. The name is empty for a value that holds for every stream."""
    values = {name.strip(): value for name, _, value in (entry.rpartition("=") for entry in entries)}
    if unknown := values.keys() - {"", *streams}:
        raise UserError(f"A {setting} is for {min(unknown)!r}, but no stream has that name; write --stream NAME=SRC.")
    return values


def _url_source(url: Url) -> Source:
    if url.scheme not in URL_KINDS:
        raise UserError(f"{url.scheme}:// streams are not supported; use rtsp:// or http://.")
    name = re.sub(r"[^\w.]+", "-", url.host).strip("-") or url.scheme
    return Source(URL_KINDS[url.scheme], "", url.shown, name, url=url)


def _path_source(text: str) -> Source:
    path = Path(os.path.normpath(Path(text).expanduser().absolute()))
    exists = os.path.exists(path)  # noqa: PTH110
    if not exists and re.search(r":.*@|:/|[?&]\w+=", text):  # it may hold a password, so it is not shown
        raise UserError("A stream is neither a path nor a URL; write a URL as rtsp://USER:PASSWORD@HOST/PATH.")
    if not text.strip():
        raise UserError("A stream is empty; see --help for what can be read.")
    if str(path).startswith(("/dev/video", "/dev/v4l/")):
        return Source("usb", str(path), str(path), path.name)
    named_as_media = named_as_image(path) or path.suffix.lower() in VIDEO_SUFFIXES
    if path.is_dir() if exists else not named_as_media:
        return Source("folder", str(path), printable(path), printable(path.name) or "root")
    return Source("file", str(path), printable(path), printable(path.stem))

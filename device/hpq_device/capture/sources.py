"""Understands what a user gives as a stream."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from hpq_edge.errors import UserError
from hpq_edge.folders import printable
from hpq_edge.regions import Region, named_regions, region_of
from hpq_edge.settings import DaemonSettings

CAMERAS_BY_ID = Path("/dev/v4l/by-id")
SCHEMES = ("rtsp", "rtsps", "http", "https")
_NAMED = re.compile(r"([\w.-]+) *= *(.+)", re.DOTALL)
# The last @ ends the password, so that it may hold any character.
URL = re.compile(r"(?P<scheme>[a-zA-Z][\w+.-]*)://(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?(?P<rest>.*)", re.DOTALL)
_SECRET_PARAMETER = re.compile(r"(?i)((?:pass|pwd|pas|token|secret|key|auth|sig)\w*=)[^&]*")


@dataclass(frozen=True)
class Source:
    kind: Literal["camera", "csi", "url", "file", "folder", "demo"]
    location: str = field(repr=False)  # may hold a password: only for opening
    shown: str
    name: str
    named: bool = False  # by the user
    region: Region | None = None

    def member(self, path: Path) -> "Source":
        """One of a folder's files."""
        return replace(self, kind="file", location=str(path), shown=printable(path))


def parse_streams(settings: DaemonSettings) -> list[Source]:
    """The daemon's sources. A region that is for none of them is refused."""
    sources = [parse_source(text) for text in settings.stream]
    if unknown := named_regions(settings.region).keys() - {"", *(source.name for source in sources)}:
        raise UserError(f"A region is for {min(unknown)!r}, but no stream has that name; write --stream NAME=SRC.")
    return [configured(source, settings) for source in sources]


def configured(source: Source, settings: DaemonSettings) -> Source:
    """With its region and its pipeline."""
    location = settings.csi_pipeline.replace("{sensor}", source.location) if source.kind == "csi" else source.location
    return replace(source, location=location, region=region_of(source.name, named_regions(settings.region)))


def steadied(source: Source) -> Source:
    """A USB camera comes back under another number, so it is reopened by the link that names the device itself."""
    if source.kind == "camera":
        for link in CAMERAS_BY_ID.glob("*"):
            if link.resolve() == Path(source.location):
                return replace(source, location=str(link))
    return source


def parse_source(text: str) -> Source:
    if (named := _NAMED.fullmatch(text)) and not os.path.exists(text):  # noqa: PTH110 (Path.exists raises on long URLs)
        return replace(parse_source(named[2]), name=named[1], named=True)
    if sensor := re.fullmatch(r"csi(\d+)", text):
        return Source("csi", sensor[1], text, text)
    if text == "demo":
        return Source("demo", text, text, text)
    if url := URL.fullmatch(text):
        return _parse_url(url)
    number = re.fullmatch(r"camera(\d+)", text)
    path = Path(f"/dev/video{number[1]}" if number else text).expanduser().absolute()
    if str(path).startswith(("/dev/video", "/dev/v4l/")):
        return Source("camera", str(path), str(path), text if number else path.name)
    if not text or not path.exists():
        raise UserError(f"{text!r} does not exist; check the path, or see --help for what can be read.")
    path = Path(os.path.normpath(path))
    if path.is_dir():
        return Source("folder", str(path), printable(path), printable(path.name) or "root")
    return Source("file", str(path), printable(path), printable(path.stem))


def _parse_url(url: re.Match[str]) -> Source:
    scheme, rest = url["scheme"].lower(), url["rest"]
    if scheme not in SCHEMES:
        raise UserError(f"{scheme}:// streams are not supported; use rtsp:// or http://.")
    login = ":".join(quote(unquote(part), safe="") for part in (url["user"], url["password"]) if part is not None)
    shown = f"{scheme}://" + _SECRET_PARAMETER.sub(r"\1***", rest)
    name = re.sub(r"[^\w.]+", "-", re.split(r"[:/?]", rest)[0]).strip("-") or scheme
    return Source("url", f"{scheme}://{login}{'@' if login else ''}{rest}", shown, name)

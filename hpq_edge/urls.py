"""URLs as people type them, with raw passwords, and text in which no password shows."""

import contextlib
import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from hpq_edge.errors import UserError

SCHEME = re.compile(r"([a-zA-Z][\w+.-]*)://")
_PLACE = re.compile(r"(?P<host>\[[\w:.%]+\]|[\w.-]+)(?::(?P<port>\d{1,5}))?(?P<path>[/?].*)?", re.DOTALL)
_SECRET_PARAMETER = re.compile(r"(?i)((?:pass|pwd|pas|token|secret|key|auth|sig)\w*=)[^&]*")
_LOGIN = re.compile(r"(\w+:/+(?!USER:)[^\s:/@]*:).*@")  # USER:PASSWORD@ is our own advice


@dataclass(frozen=True)
class Url:
    """A parsed URL. Only `with_login` and `without_login` hold secrets, and they are only for connecting."""

    scheme: str
    host: str
    port: int | None
    path: str = field(repr=False)  # with the query
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)

    @property
    def shown(self) -> str:
        return f"{self.scheme}://{self._place}" + _SECRET_PARAMETER.sub(r"\1***", self.path)

    @property
    def without_login(self) -> str:
        # A camera has no use for a fragment, so a # belongs to the path or to a password in it.
        path = quote(self.path, safe="%/?&=+:;,@!$'()*[]~")
        return f"{self.scheme}://{self._place}{path}"

    @property
    def with_login(self) -> str:
        login = ":".join(quote(part, safe="") for part in (self.user, self.password) if part is not None)
        return self.without_login.replace("://", f"://{login}@", 1) if login else self.without_login

    @property
    def _place(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


def parse_url(text: str) -> Url:
    """Parses a URL whose password may hold any character, and whose path and query may hold an @.

    The host is the one that RFC 3986 gives, unless a raw password leaves that reading with no plausible host.
    """
    scheme = SCHEME.match(text)
    if not scheme:
        raise UserError("That is no URL; write it as SCHEME://USER:PASSWORD@HOST:PORT/PATH.")
    rest = text[scheme.end() :]
    starts = [0, *(at.end() for at in re.finditer("@", rest))]
    readings = [
        place for start in starts if (place := _PLACE.fullmatch(rest, start)) and int(place["port"] or 0) < 2**16
    ]
    if not readings:
        raise UserError(
            f"The {scheme[1]} URL has no valid host and port; write it as {scheme[0]}USER:PASSWORD@HOST:PORT/PATH."
        )
    place = _meant(readings, rest)
    login = rest[: max(0, place.start() - 1)]
    user, colon, password = login.partition(":")
    return Url(
        scheme[1].lower(),
        place["host"].strip("[]"),
        int(place["port"]) if place["port"] else None,
        place["path"] or "",
        unquote(user) if login else None,
        unquote(password) if colon else None,
    )


def hide_passwords(text: str) -> str:
    """A message with the secrets of any URL in it starred out."""
    if ":/" not in text:
        return text
    text = re.sub(r"\S*:/\S*", lambda url: _SECRET_PARAMETER.sub(r"\1***", url[0]), text)
    return _LOGIN.sub(r"\1***@", text)


def _meant(readings: list[re.Match[str]], rest: str) -> re.Match[str]:
    """Chooses among the places at which the host could begin. A login must never go to a host that was not meant."""
    first, later = readings[0], readings[1:]
    password_begun = ":" in rest[: first.start("path")]
    if not later or not password_begun or "." in first["host"] or _is_local(first["host"]):
        return first
    if re.search(r"[?&_/;]\w+=", first["path"].partition("@")[0]):  # the next @ is in a parameter's value
        return first
    if certain := [place for place in later if _is_local(place["host"])]:
        return certain[0]
    if first.start() and not first["port"] and len(later) == 1 and later[0]["port"]:
        return later[0]
    raise UserError("A URL could name two hosts; in its password and its path, write @ as %40 and / as %2F.")


def _is_local(host: str) -> bool:
    """Whether this is an address or a local network's name, which no part of a password or path resembles."""
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(host.strip("[]")))
    return host == "localhost" or host.endswith((".local", ".lan"))

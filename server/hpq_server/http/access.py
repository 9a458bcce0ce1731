"""Who may ask. These are pictures of people's premises, so a web page from elsewhere gets nothing."""

import contextlib
import hmac
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from hpq_device.daemon.port import is_loopback
from hpq_server.http.wire import reply
from hpq_server.page import page


class Access:
    """ASGI middleware that checks a request's origin, and its token or its Host header."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app = app
        self.token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        if refusal := self._refusal(request):
            status, reason = refusal
            headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            asks_for_token = status == 401 and scope["path"] == "/" and "text/html" in request.headers.get("accept", "")
            response = page(status) if asks_for_token else reply(request, {"error": reason}, status, headers)
            await response(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # A browser sends no Origin for an <img> or a link, but says where those come from too.
        embedded = request.headers.get("sec-fetch-site") in ("cross-site", "same-site") and request.scope["path"] != "/"
        if embedded or (origin and origin.partition("://")[2] != host):
            return 403, "Pages from another origin may not use this server; call it from a program."
        if self.token:
            given = request.headers.get("authorization", "").encode("latin-1")
            if request.scope["path"] != "/healthz" and not hmac.compare_digest(given, f"Bearer {self.token}".encode()):
                return 401, "The token is missing or wrong; send the header `Authorization: Bearer TOKEN`."
            return None
        # A hostile site can point its own name at this machine, but cannot change the Host header.
        with contextlib.suppress(ValueError):
            if is_loopback(urlsplit(f"//{host}").hostname):
                return None
        return 403, "Without a token this server answers only to localhost; use that name, or set a token."

"""Closes connections on which no request is being answered, so that silent ones cannot lock others out."""

import asyncio
import resource
import time
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_CONNECTIONS = 256
IDLE_SECONDS = 5.0  # uvicorn has this limit only after a first request, and lifts it at a single byte
CROWDED_IDLE_SECONDS = 0.25  # when nearly all connections are taken
SPARE_CONNECTIONS = 16


class IdleConnections:
    """ASGI middleware that knows which connections are busy. Give uvicorn its `protocol` too."""

    def __init__(self, app: ASGIApp) -> None:
        # The daemon needs the other half of its file handles for itself.
        self.limit = min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        self._app = app
        self._transports: dict[Any, asyncio.BaseTransport] = {}  # by the client's address
        self._idle_since: dict[Any, float] = {}  # the longest idle first
        self._timer: asyncio.TimerHandle | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = scope["client"]
        self._idle_since.pop(client, None)
        try:
            await self._app(scope, receive, send)
        finally:
            if client in self._transports:
                self._note_idle(client)

    def protocol(self) -> type[asyncio.Protocol]:
        """uvicorn's protocol, which also tells this object of each connection."""
        connections = self

        class Protocol(HttpToolsProtocol):
            def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
                super().connection_made(transport)
                self.address = tuple(transport.get_extra_info("peername") or ())[:2]
                connections._transports[self.address] = transport
                connections._note_idle(self.address)

            def connection_lost(self, exc: Exception | None) -> None:
                connections._transports.pop(self.address, None)
                connections._idle_since.pop(self.address, None)
                super().connection_lost(exc)

        return Protocol

    def _note_idle(self, client: Any) -> None:
        self._idle_since[client] = time.monotonic()
        if self._timer is None:  # it runs only while there are connections, so that an idle daemon sleeps
            self._close_overdue()

    def _close_overdue(self) -> None:
        for client, since in list(self._idle_since.items()):
            is_crowded = len(self._transports) > self.limit - SPARE_CONNECTIONS
            if time.monotonic() - since < (CROWDED_IDLE_SECONDS if is_crowded else IDLE_SECONDS):
                break
            del self._idle_since[client]
            if transport := self._transports.pop(client, None):
                transport.close()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(CROWDED_IDLE_SECONDS, self._close_overdue) if self._idle_since else None

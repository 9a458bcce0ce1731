"""The HTTP application, and the thread that serves it."""

import asyncio
import contextlib
import functools
import socket
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from hpq_device.daemon.loop import Daemon
from hpq_edge.errors import BusyError, NotFoundError, TooLargeError, UserError
from hpq_server import openapi
from hpq_server.access import Access
from hpq_server.endpoints import Service
from hpq_server.page import page
from hpq_server.routes import archive, inference, learning, watching
from hpq_server.wire import OverloadedError, reply

MAX_CONNECTIONS = 256
ENDPOINTS = [*archive.route, *watching.route, *learning.route, *inference.route]
STATUSES = {NotFoundError: 404, BusyError: 409, TooLargeError: 413, OverloadedError: 503}
Responder = Callable[[Request], Awaitable[Response]]


class _QuietServer(uvicorn.Server):
    """uvicorn's own loop wakes ten times a second, which is a third of what an idle daemon takes."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stopping = threading.Event()

    async def main_loop(self) -> None:
        await self.on_tick(0)  # sets the headers of every reply
        await asyncio.to_thread(self.stopping.wait)


@contextlib.contextmanager
def serving(daemon: Daemon, listener: socket.socket) -> Iterator[None]:
    service, token = Service(daemon), daemon.settings.daemon.token
    handlers = dict.fromkeys((UserError, HTTPException, ClientDisconnect, Exception), _error_reply)
    app = Starlette(routes=_routes(service), middleware=[Middleware(Access, token)], exception_handlers=handlers)
    app.router.redirect_slashes = False
    config = uvicorn.Config(
        app,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        date_header=False,
        lifespan="off",
        ws="none",
        # No other site may embed a reply, and no browser may keep one.
        headers=[
            ("Cross-Origin-Resource-Policy", "same-origin"),
            ("X-Content-Type-Options", "nosniff"),
            ("Cache-Control", "no-store"),
        ],
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=2,
    )
    server = _QuietServer(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="server", daemon=True)
    thread.start()
    try:
        yield
    finally:
        service.closing = True
        server.stopping.set()
        thread.join(2.5)
        for threads in (service.picture_threads, service.other_threads):
            threads.shutdown(wait=False, cancel_futures=True)


def _routes(service: Service) -> list[Route]:
    by_path: dict[str, dict[str, Responder]] = defaultdict(dict)
    for endpoint in ENDPOINTS:
        by_path[endpoint.path][endpoint.method] = endpoint.bound(service)

    async def by_method(responders: dict[str, Responder], request: Request) -> Response:
        return await responders[request.method.replace("HEAD", "GET")](request)

    async def description(request: Request) -> Response:
        return reply(
            request, openapi.describe(ENDPOINTS, inference.InferenceRequest, bool(service.daemon.settings.daemon.token))
        )

    async def home(request: Request) -> Response:
        return page()

    routes = [Route(path, functools.partial(by_method, own), methods=list(own)) for path, own in by_path.items()]
    return [*routes, Route("/openapi.json", description), Route("/", home)]


def _error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.scope['path']}; /openapi.json lists the routes."
        return reply(request, {"error": message}, error.status_code, error.headers)
    if isinstance(error, UserError | ClientDisconnect):
        return reply(request, {"error": str(error)}, STATUSES.get(type(error), 400))  # type: ignore[arg-type]
    return reply(request, {"error": "The server failed; the daemon's log has the cause."}, 500)

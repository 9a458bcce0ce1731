"""The HTTP application, and the thread that serves it."""

import contextlib
import functools
import socket
import threading
from collections import defaultdict
from collections.abc import Iterator

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from hpq_device.daemon.view import DaemonView
from hpq_edge.errors import UserError
from hpq_edge.system import lack_of_files
from hpq_server.http import openapi
from hpq_server.http.access import Access
from hpq_server.http.connections import IdleConnections
from hpq_server.http.endpoints import Responder, Workers
from hpq_server.http.wire import reply
from hpq_server.page import page
from hpq_server.routes import archive, inference, learning, monitoring, watches
from hpq_server.service import Service

ENDPOINTS = [*archive.route, *monitoring.route, *watches.route, *learning.route, *inference.route]
SHUTDOWN_SECONDS = 2
# No other site may embed a reply, and no browser may keep one.
HEADERS = [
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]


@contextlib.contextmanager
def serving(daemon: DaemonView, listener: socket.socket, token: str) -> Iterator[None]:
    """Answers requests on a thread of its own, for as long as the context lasts."""
    service, workers = Service(daemon), Workers()
    handlers = dict.fromkeys((UserError, HTTPException, ClientDisconnect, Exception), _error_reply)
    routes = _routes(service, workers, has_token=bool(token))
    app = Starlette(routes=routes, middleware=[Middleware(Access, token)], exception_handlers=handlers)
    app.router.redirect_slashes = False
    connections = IdleConnections(app)
    config = uvicorn.Config(
        connections,
        http=connections.protocol(),
        log_level="error",
        access_log=False,
        proxy_headers=False,
        date_header=False,
        lifespan="off",
        ws="none",
        headers=HEADERS,
        limit_concurrency=connections.limit,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="server", daemon=True)
    thread.start()
    try:
        yield
    finally:
        service.is_closing = True
        server.should_exit = True
        thread.join(SHUTDOWN_SECONDS + 0.5)
        workers.shut_down()


def _routes(service: Service, workers: Workers, has_token: bool) -> list[Route]:
    by_path: dict[str, dict[str, Responder]] = defaultdict(dict)
    for endpoint in ENDPOINTS:
        by_path[endpoint.path][endpoint.method] = endpoint.responder(service, workers)

    async def by_method(responders: dict[str, Responder], request: Request) -> Response:
        return await responders["GET" if request.method == "HEAD" else request.method](request)

    async def description(request: Request) -> Response:
        return reply(request, openapi.describe(ENDPOINTS, inference.InferenceRequest, has_token))

    async def home(request: Request) -> Response:
        return page()

    # One route for each path, so that a 405 lists all of its methods.
    routes = [
        Route(path, functools.partial(by_method, methods), methods=list(methods)) for path, methods in by_path.items()
    ]
    return [*routes, Route("/openapi.json", description), Route("/", home)]


def _error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.scope['path']}; /openapi.json lists the routes."
        return reply(request, {"error": message}, error.status_code, error.headers)
    if isinstance(error, UserError):
        return reply(request, {"error": str(error)}, error.status)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=400)  # nobody reads it
    return reply(request, {"error": f"The server failed; {lack_of_files() or 'the cause is in its log'}."}, 500)

"""The HTTP application, and the thread that serves it."""

import contextlib
import errno
import socket
import threading
from collections.abc import Iterator

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from hpq_device.daemon import Daemon
from hpq_edge.errors import NotFoundError, TooLargeError, UserError
from hpq_edge.settings import DaemonSettings
from hpq_server.access import Access, is_loopback
from hpq_server.routes import Routes
from hpq_server.wire import reply

MAX_CONNECTIONS = 256


def listen(settings: DaemonSettings) -> socket.socket:
    """Done before anything slow, so that a busy port is reported at once."""
    host, port = settings.host, settings.port
    if not is_loopback(host) and not settings.token:
        raise UserError(f"Listening on {host} would show your pictures to the network; set a token in --config first.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(
                f"Port {port} is in use; stop the program that has it, or choose another --port."
            ) from error
        raise UserError(f"Cannot listen on {host} port {port} ({error.strerror}); check --host and --port.") from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextlib.contextmanager
def serving(daemon: Daemon, listener: socket.socket) -> Iterator[None]:
    routes, token = Routes(daemon), daemon.settings.daemon.token
    handlers = dict.fromkeys((UserError, HTTPException, ClientDisconnect, Exception), _error_reply)
    app = Starlette(routes=routes.table(), middleware=[Middleware(Access, token)], exception_handlers=handlers)
    config = uvicorn.Config(
        app,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="server", daemon=True)
    thread.start()
    try:
        yield
    finally:
        routes.closing = server.should_exit = True
        thread.join(3)


def _error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.url.path}; docs/http.md lists the routes."
        return reply(request, {"error": message}, error.status_code, error.headers)
    if isinstance(error, UserError | ClientDisconnect):
        status = 404 if isinstance(error, NotFoundError) else 413 if isinstance(error, TooLargeError) else 400
        return reply(request, {"error": str(error)}, status)
    return reply(request, {"error": "The server failed; the daemon's log has the cause."}, 500)

"""The daemon's port, which `doctor` tries too."""

import contextlib
import errno
import ipaddress
import socket

from hpq_edge.errors import UserError
from hpq_edge.settings import DaemonSettings


def is_loopback(host: str | None) -> bool:
    with contextlib.suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


def listen(settings: DaemonSettings) -> socket.socket:
    """Takes the port. Call it before anything slow, so that a busy one is reported at once."""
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

"""Which servers are trusted: those that a known authority vouches for, and those that the user has pinned."""

import hashlib
import re
import socket
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import certifi

from hpq_edge.errors import UserError

ANY = "any"  # in place of a fingerprint: the user's word that this host needs no check
TIMEOUT_SECONDS = 6


@dataclass(frozen=True)
class Trust:
    """The setting `trusted_certificates`, as pairs of a host and a certificate's SHA-256."""

    pins: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_setting(cls, entries: Iterable[str]) -> "Trust":
        pins = []
        for entry in entries:
            host, _, fingerprint = entry.lower().replace(" ", "").partition("=")
            fingerprint = fingerprint.replace(":", "")
            if not re.fullmatch(f"[0-9a-f]{{64}}|{ANY}", fingerprint):
                raise UserError(f"trusted_certificates cannot hold {entry!r}; write HOST=SHA256, or HOST={ANY}.")
            pins.append((host.strip("[]"), fingerprint))
        return cls(tuple(pins))

    def pins_of(self, host: str) -> set[str]:
        return {fingerprint for pinned, fingerprint in self.pins if pinned == host.lower()}

    def context(self, host: str) -> ssl.SSLContext:
        """A context whose handshake with that host fails unless the host is trusted."""
        pins = self.pins_of(host)
        if not pins:
            return ssl.create_default_context(cafile=authorities_file())

        class PinnedSocket(ssl.SSLSocket):
            def do_handshake(self, *arguments: Any) -> None:
                super().do_handshake(*arguments)
                if not pins & {ANY, fingerprint_of(self.getpeercert(binary_form=True) or b"")}:
                    raise ssl.SSLCertVerificationError("it is not the one in trusted_certificates")

        context = _unchecked_context()
        context.sslsocket_class = PinnedSocket
        return context


def authorities_file() -> str:
    """The system's list of authorities, or SSL_CERT_FILE; Mozilla's where there is neither."""
    return ssl.get_default_verify_paths().cafile or certifi.where()


def fingerprint_of(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()


def handshake(host: str, port: int, context: ssl.SSLContext) -> ssl.SSLSocket:
    """A connection on which nothing has been sent yet."""
    with socket.create_connection((host, port), TIMEOUT_SECONDS) as connection:
        return context.wrap_socket(connection, server_hostname=host)


def distrust(host: str, port: int, error: ssl.SSLCertVerificationError) -> str:
    """The sentence for a certificate that failed, with the setting that would trust it."""
    try:
        with handshake(host, port, _unchecked_context()) as connection:
            fingerprint = fingerprint_of(connection.getpeercert(binary_form=True) or b"")
    except OSError:
        fingerprint = "SHA256"
    cause = str(getattr(error, "verify_message", None) or error.args[0]).rstrip(".")
    return (
        f"The certificate of {host} is not trusted ({cause}); if that device is yours and signs its own, "
        f"add the setting trusted_certificates = ['{host}={fingerprint}']."
    )


def _unchecked_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context

"""Fetches from a camera's web server, with its login and the user's trust in its certificate.

urllib is used because it tolerates the sloppy HTTP of small cameras, and costs each decoder little memory.
"""

import contextlib
import http.client
import io
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from hpq_device.capture.decoding.video import TIMEOUT_SECONDS, unreadable
from hpq_device.capture.sources import Source
from hpq_edge import tls
from hpq_edge.errors import UserError

CHUNK_BYTES = 1 << 16
MAX_DOCUMENT_BYTES = 256_000_000  # of a snapshot, a playlist or a segment
SHORT_SEEK_BYTES = 1 << 20  # reading on this far is quicker than a new request
Response = http.client.HTTPResponse


class Server:
    """The server behind a source. Its login goes to its own host and port only, whatever redirects there are."""

    def __init__(self, source: Source) -> None:
        url = source.url
        assert url
        self.source = source
        self.address = url.without_login
        logins = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        if url.user is not None:
            logins.add_password(None, f"{url.scheme}://{urlsplit(self.address).netloc}", url.user, url.password or "")
        self._opener = urllib.request.OpenerDirector()  # built by hand, to leave out file: and ftp:
        for handler in (
            urllib.request.ProxyHandler(),
            urllib.request.HTTPHandler(),
            _TrustingHandler(source.trust),
            urllib.request.UnknownHandler(),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPDigestAuthHandler(logins),
            urllib.request.HTTPBasicAuthHandler(logins),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)

    def get(self, address: str | None = None, byte_range: str | None = None) -> Response:
        headers = {"Range": f"bytes={byte_range}"} if byte_range else {}
        with self._failures():
            request = urllib.request.Request(address or self.address, headers={"User-Agent": "hpq-edge", **headers})
            return self._opener.open(request, timeout=TIMEOUT_SECONDS)

    def fetch(self, address: str | None = None, byte_range: str | None = None) -> bytes:
        with self.get(address, byte_range) as response:
            return self.rest_of(response)

    def rest_of(self, response: Response) -> bytes:
        body = io.BytesIO()
        for chunk in self.chunks(response):
            if body.write(chunk) and body.tell() > MAX_DOCUMENT_BYTES:
                raise unreadable(
                    self.source, f"it sent over {MAX_DOCUMENT_BYTES // 10**6} MB for one picture or segment"
                )
        return body.getvalue()

    def chunks(self, response: Response) -> Iterator[bytes]:
        """The body, as it arrives."""
        while chunk := self.read(response, CHUNK_BYTES):
            yield chunk

    def read(self, response: Response, most: int) -> bytes:
        with self._failures():
            chunk = response.read1(most)
        if not chunk and response.length:
            raise unreadable(self.source, "the connection closed early")
        return chunk

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except urllib.error.HTTPError as error:
            raise unreadable(self.source, f"HTTP {error.code} {http.client.responses.get(error.code, '')}") from None
        except (OSError, http.client.HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            # Python's own text can quote the address, with a password in its query.
            words = "timed out" if isinstance(cause, TimeoutError) else getattr(cause, "strerror", None)
            raise unreadable(self.source, words or f"no proper HTTP: {type(error).__name__}") from None


class _TrustingHandler(urllib.request.AbstractHTTPHandler):
    """HTTPS, with each host checked as the user's settings say."""

    def __init__(self, trust: tls.Trust) -> None:
        super().__init__()
        self._trust = trust
        self._contexts: dict[str, ssl.SSLContext] = {}

    def https_request(self, request: urllib.request.Request) -> urllib.request.Request:
        return self.do_request_(request)

    def https_open(self, request: urllib.request.Request) -> Any:
        address = urlsplit(request.full_url)
        host = address.hostname or ""
        if host not in self._contexts:
            self._contexts[host] = self._trust.context(host)
        try:
            return self.do_open(http.client.HTTPSConnection, request, context=self._contexts[host])
        except urllib.error.URLError as error:
            if isinstance(error.reason, ssl.SSLCertVerificationError):
                raise UserError(tls.distrust(host, address.port or 443, error.reason)) from None
            raise


class RemoteFile(io.RawIOBase):
    """A file of known length on a server, which can seek: an MP4's index is often at its end."""

    def __init__(self, server: Server, response: Response, head: bytes, length: int) -> None:
        """`head` is what has been read of the response so far."""
        self._server = server
        self._response = response
        self._head = head
        self._length = length
        self._position = 0
        self._received = len(head)  # the place that the response has reached

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._length}[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = self._head[self._position : self._position + size]
        if not data and self._position < self._length:
            self._catch_up()
            data = self._receive(size)
        self._position += len(data)
        return data

    def close(self) -> None:
        self._response.close()

    def _catch_up(self) -> None:
        if not 0 <= self._position - self._received < SHORT_SEEK_BYTES:
            self._response.close()
            self._response = self._server.get(byte_range=f"{self._position}-")
            self._received = self._position if self._response.status == http.HTTPStatus.PARTIAL_CONTENT else 0
        while self._received < self._position and self._receive(min(CHUNK_BYTES, self._position - self._received)):
            pass

    def _receive(self, most: int) -> bytes:
        data = self._server.read(self._response, most)
        self._received += len(data)
        return data

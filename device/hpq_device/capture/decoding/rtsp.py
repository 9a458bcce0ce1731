"""RTSP cameras, with or without TLS."""

import contextlib
import ssl
import tempfile
from collections.abc import Iterator
from typing import Any

from hpq_device.capture.decoding.clocks import LiveClock
from hpq_device.capture.decoding.request import Decoding, Opening
from hpq_device.capture.decoding.video import QUICK_START, Video, unreadable
from hpq_device.capture.sources import Source
from hpq_device.records import Frame
from hpq_edge import tls
from hpq_edge.errors import UserError

TLS_PORT = 322


def frames(decoding: Decoding) -> Iterator[Frame]:
    assert decoding.source.url
    with _tls_options(decoding.source) as checks:
        options = {"rtsp_flags": "prefer_tcp", **QUICK_START, **checks}
        with Video(decoding, decoding.source.url.with_login, options=options) as video:
            decoding.opened(Opening(live=True))
            yield from video.frames(LiveClock(video.stream, may_nap=True))


@contextlib.contextmanager
def _tls_options(source: Source) -> Iterator[dict[str, str]]:
    """The options with which FFmpeg checks the camera's certificate before it sends the login.

    FFmpeg says no more of a bad certificate than "I/O error", and knows no pins. So Python shakes hands first.
    """
    url = source.url
    assert url
    pins = source.trust.pins_of(url.host)
    if url.scheme == "rtsp" or tls.ANY in pins:
        yield {"tls_verify": "0"} if url.scheme == "rtsps" else {}
        return
    port = url.port or TLS_PORT
    try:
        with tls.handshake(url.host, port, source.trust.context(url.host)) as connection:
            certificate = ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True) or b"")
        name = _name_in(certificate, url.host, port) if pins else None
    except ssl.SSLCertVerificationError as error:
        raise UserError(tls.distrust(url.host, port, error)) from None
    except OSError as error:
        raise unreadable(source, error.strerror or str(error)) from None
    if name is None:
        yield {"tls_verify": "1", "ca_file": tls.authorities_file()}
        return
    with tempfile.NamedTemporaryFile("w", suffix=".pem") as pinned:
        pinned.write(certificate)
        pinned.flush()
        yield {"tls_verify": "1", "ca_file": pinned.name, "verifyhost": name}


def _name_in(certificate: str, host: str, port: int) -> str:
    """The name that a pinned certificate gives its holder, which FFmpeg must be told to expect.

    Python decodes only a certificate that it has verified, so this one is made its own authority for a handshake.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=certificate)
    try:
        with tls.handshake(host, port, context) as connection:
            fields: Any = connection.getpeercert()
    except ssl.SSLCertVerificationError as error:
        raise UserError(
            f"The pinned certificate of {host} cannot be used ({error.verify_message}); renew it on the camera, "
            f"or turn its check off with trusted_certificates = ['{host}={tls.ANY}']."
        ) from None
    alternatives = [name for kind, name in fields.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
    subject = dict(pair for part in fields["subject"] for pair in part)
    return alternatives[0].replace("*", "camera") if alternatives else subject.get("commonName", host)

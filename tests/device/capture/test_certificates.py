"""A camera's certificate is checked before its login is sent."""

import contextlib
import re
import ssl

import pytest
import trustme

from hpq_device.capture.decoder import Decoder
from hpq_device.capture.decoding.request import Request
from hpq_device.capture.sources import parse_streams
from hpq_edge.errors import UserError
from hpq_edge.images import to_jpeg
from hpq_edge.settings import Settings
from testbed.cameras import PASSWORD, http_server, respond, rtsp_camera
from testbed.commands import free_port, wait_for
from testbed.media import pictures, write_video
from tests.needs import needs


def outcome(url, *trusted):
    """`frame`, or the error's sentence."""
    [source] = parse_streams(Settings(stream=url, trusted_certificates=trusted).daemon, {})
    with contextlib.closing(Decoder(32)) as one:
        try:
            next(one.frames(Request(source)))
        except UserError as error:
            return str(error)
    return "frame"


@contextlib.contextmanager
def https_camera(folder, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    with http_server(lambda request: respond(request, to_jpeg(pictures(1)[0])), context) as url:
        yield url


@contextlib.contextmanager
def rtsps_camera(folder, certificate):
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "camera.pem")
    port = free_port()
    settings = f"hls: false\nrtspEncryption: optional\nrtspsAddress: 127.0.0.1:{port}\n"
    settings += "rtspServerKey: camera.pem\nrtspServerCert: camera.pem"
    with rtsp_camera(folder, free_port(), write_video(folder / "clip.mp4", pictures(150) * 5), settings):
        url = f"rtsps://admin:{PASSWORD}@127.0.0.1:{port}/cam"
        wait_for(lambda: outcome(url, "127.0.0.1=any") == "frame")
        yield url


CAMERAS = [https_camera, pytest.param(rtsps_camera, marks=needs("mediamtx", "ffmpeg"))]


@pytest.mark.parametrize("camera", CAMERAS)
def test_an_unknown_certificate_is_refused_until_it_is_pinned_as_the_error_says(tmp_path, camera):
    with camera(tmp_path, trustme.CA().issue_cert("camera.example")) as url:
        refused = outcome(url)
        assert "not trusted" in refused
        assert outcome(url, re.search(r"\['(.*)'\]", refused)[1]) == "frame"
        assert "not trusted" in outcome(url, f"127.0.0.1={'0' * 64}")


@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize(("name", "expected"), [("127.0.0.1", "frame"), ("other.example", "not trusted")])
def test_an_authoritys_certificate_holds_for_its_own_host(tmp_path, monkeypatch, camera, name, expected):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    with camera(tmp_path, authority.issue_cert(name)) as url:
        assert expected in outcome(url)

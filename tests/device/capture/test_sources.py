import pytest

from hpq_device.capture.sources import parse_source, parse_streams
from hpq_edge.settings import Settings
from testbed.commands import attempt


def test_a_name_may_have_spaces_and_no_secret_is_shown():
    source = parse_source("front door=rtsp://admin:p@ss#1@cam.local:554/live?pwd=hunter2&channel=1")
    assert (source.name, source.shown) == ("front door", "rtsp://cam.local:554/live?pwd=***&channel=1")
    assert "p@ss" not in repr(source)
    assert "hunter2" not in repr(source)


@pytest.mark.parametrize(
    "words",
    [
        ["--stream", "a/b=rtsp://admin:hunter2@127.0.0.1/live"],
        ["--stream", "rtsp:/admin:hunter2@127.0.0.1/live"],
        ["--stream", "admin:hunter2@127.0.0.1/live"],
        ["--stream", "127.0.0.1/snap.cgi?user=admin&password=hunter2"],
        ["--stream", "ftp://admin:hunter2@127.0.0.1/live"],
        ["--stream", "front", "door=rtsp://admin:hunter2@127.0.0.1/live"],
        ["--set", "rtsp://admin:hunter2@127.0.0.1/live"],
        ["--set", "stream=rtsp://admin:hunter,hunter2@127.0.0.1/live"],
        ["--stream", "demo", "--region", "rtsp://admin:hunter2@127.0.0.1/live=9x9+0+0"],
    ],
)
def test_no_error_holds_a_password(words, tmp_path):
    done = attempt("daemon", *words, "--state", tmp_path)
    assert done.returncode
    assert "hunter" not in done.stdout + done.stderr


def test_a_region_can_name_a_stream_as_status_does():
    settings = Settings(stream=["rtsp://127.0.0.1/a", "rtsp://127.0.0.1/b"], region="127.0.0.1-2=9x9+0+0")
    first, second = parse_streams(settings.daemon, known={})
    assert (first.name, first.region) == ("127.0.0.1", None)
    assert (second.name, second.region.text) == ("127.0.0.1-2", "9x9+0+0")

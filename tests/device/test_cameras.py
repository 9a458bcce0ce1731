"""Live streams, from real servers on loopback."""

import contextlib
import functools
import http.server
import itertools
import shutil
import signal
import socket
import subprocess
import threading
import time
from unittest import mock

import numpy as np
import psutil
import pytest

from hpq_device.capture import decoder, sources
from hpq_device.capture.decoder import Decoder, Request
from hpq_device.capture.sources import parse_source
from hpq_edge.errors import UserError
from hpq_edge.images import to_jpeg
from tests.support import cli, free_port, pictures, process_family, refusal, running_daemon, wait_for, write_video

PASSWORD = "s3cret#@"
needs_rtsp = pytest.mark.skipif(
    not (shutil.which("mediamtx") and shutil.which("ffmpeg")), reason="needs mediamtx and ffmpeg"
)


@contextlib.contextmanager
def http_server(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def changing_size(folder, codec):
    """Two seconds of video whose size and pixel format change halfway."""
    parts = []
    for size, pixels in (("320x240", "yuv420p"), ("200x112", "yuv444p")):
        encode = f"ffmpeg -v error -f lavfi -i testsrc=s={size}:r=15:d=1 -c:v {codec} -g 5 -bf 0 -pix_fmt {pixels}"
        kind = {"libx264": "h264", "libx265": "hevc"}[codec]
        parts.append(subprocess.run([*encode.split(), "-f", kind, "-"], capture_output=True, check=True).stdout)
    (path := folder / f"clip.{kind}").write_bytes(b"".join(parts) * 100)
    return path


@contextlib.contextmanager
def rtsp_camera(folder, port, video):
    rate = "" if video.suffix == ".mp4" else "-r 15"  # a bare stream has no times of its own
    publish = f"ffmpeg -v fatal -re {rate} -i {video} -c copy -rtsp_transport tcp -f rtsp rtsp://127.0.0.1:{port}/cam"
    (folder / "camera.yml").write_text(f"""
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: false
hls: false
webrtc: false
srt: false
authInternalUsers:
  - {{user: any, permissions: [{{action: publish}}]}}
  - {{user: admin, pass: "{PASSWORD}", permissions: [{{action: read}}]}}
paths:
  cam: {{runOnInit: "{publish}", runOnInitRestart: true}}
""")
    with process_family(["mediamtx", "camera.yml"], cwd=folder) as server:
        yield server


def frames(server, stream=0):
    streams = server.get("/v1/status").json()["streams"]
    return sorted(streams, key=lambda row: row["name"])[stream]["frames"]


def resumed(server, more=10):
    """The seconds until frames come again, which benchmarks/cameras.py holds to its target."""
    started, before = time.monotonic(), frames(server)
    wait_for(lambda: frames(server) > before, 60)
    seconds = time.monotonic() - started
    wait_for(lambda: frames(server) > before + more, 60)
    assert server.get("/healthz").status_code == 200
    return seconds


def noticed(server):
    started, other = time.monotonic(), frames(server, 1)
    wait_for(lambda: "No frames are coming from cam." in server.get("/healthz").text, 60)
    seconds = time.monotonic() - started
    wait_for(lambda: frames(server, 1) > other)
    time.sleep(0.6)  # for the last frames to be stored
    return seconds


def rtsp_faults(state, folder, codec, frozen_seconds=0):
    """Yields each fault with the seconds until /healthz showed it, and until frames came after it had passed."""
    port, video = free_port(), changing_size(folder, codec)
    (settings := folder / "settings.toml").write_text(
        f"stream = ['cam=rtsp://admin:{PASSWORD}@127.0.0.1:{port}/cam', 'demo']"
    )
    with running_daemon(state, "--config", settings, "--no-train") as server:
        down = noticed(server)
        with rtsp_camera(folder, port, video) as camera:
            yield "down at the start", down, resumed(server, more=40)
            assert "ended its stream" not in server.log.read_text()  # the size changed twice meanwhile
            family = psutil.Process(server.process.pid).children()
            assert not any("s3cret" in " ".join(process.cmdline()) for process in family)
            camera.send_signal(signal.SIGSTOP)
            down = noticed(server)
            time.sleep(frozen_seconds)
            camera.send_signal(signal.SIGCONT)
            yield "frozen", down, resumed(server)
            family[0].kill()
            time.sleep(0.6)
            yield "decoder killed", 0, resumed(server)
        down = noticed(server)
        with rtsp_camera(folder, port, video):
            yield "killed", down, resumed(server)
        assert "s3cret" not in server.get("/v1/status").text
    assert not any(b"s3cret" in path.read_bytes() for path in (server.log, *state.glob("state.sqlite*")))


@needs_rtsp
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_an_rtsp_camera_is_waited_for_and_reopened_after_each_fault(state, tmp_path, codec):
    assert len(list(rtsp_faults(state, tmp_path, codec))) == 4


@needs_rtsp
@pytest.mark.parametrize("cap", [0, 10])
def test_a_still_camera_read_in_bursts_keeps_its_frames_their_times_and_each_movement(tmp_path, cap):
    still, visitor = pictures(2, size=128, step=20)
    video = write_video(tmp_path / "still.mp4", ([still] * 27 + [visitor] * 3) * 60, rate=25)
    with rtsp_camera(tmp_path, port := free_port(), video), contextlib.closing(Decoder()) as one:
        source = parse_source(f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/cam")

        def read():
            with contextlib.suppress(UserError):
                return list(itertools.islice(one.frames(Request(source, 32, fps=cap, repeats=True)), 90 - 4 * cap))

        got = wait_for(read)[20:]
    assert np.median(np.diff([frame.time for frame in got])) > 0.02
    steps = np.diff([frame.position for frame in got])
    assert 2 < steps.mean() < 4 if cap else (steps == 1).all()
    assert sum(not frame.repeat for frame in got) >= 4
    assert sum(frame.repeat for frame in got) > len(got) / 2


def mjpeg_part(image):
    return b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(image), image)


def test_mjpeg_over_http_with_a_password_and_a_change_of_size(state):
    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            known = self.headers.get("Authorization") == "Basic YWRtaW46cC9zczp3QHJk"  # admin:p/ss:w@rd
            self.send_response(200 if known else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for image in [
                    *map(to_jpeg, pictures(20, size=128)),
                    *(to_jpeg(p, 70) for p in pictures(150, size=200)),
                ] * known:
                    self.wfile.write(mjpeg_part(image))
                    time.sleep(0.03)

    with http_server(Camera) as url:
        with running_daemon(
            state, "--stream", url.replace("//", "//admin:p/ss:w@rd@") + "/video", "--no-train"
        ) as server:
            wait_for(lambda: frames(server) > 40)
            assert server.get("/v1/status").json()["streams"][0]["source"] == f"{url}/video"
        assert "Trying again" not in server.log.read_text()


def test_a_still_cameras_frames_are_not_held_back_when_it_stalls():
    resume, image = threading.Event(), to_jpeg(pictures(1)[0])

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            self.wfile.write(mjpeg_part(image) * 40)
            resume.wait(60)

    with http_server(Camera) as url, contextlib.closing(Decoder()) as one:
        with mock.patch.object(decoder, "CAMERA_SILENCE_SECONDS", 5):  # before FFmpeg gives up, which lets them go
            got = list(itertools.islice(one.frames(Request(parse_source(url), 32, repeats=True)), 38))
        resume.set()
    assert [frame.repeat for frame in got] == [False] + [True] * 37


def test_a_video_file_over_http_is_read_whole_and_once(state, tmp_path):
    write_video(tmp_path / "clip.mkv", pictures(140))
    with http_server(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)) as url:
        for _ in range(2):
            [status] = cli(
                "daemon", "--once", "--stream", f"{url}/clip.mkv", "--no-train", "--state", state, "--port", 0
            )
            assert (status["frames"], status["dropped"]) == (140, 0)


def test_a_decoder_that_waits_for_ever_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(decoder, "CAMERA_SILENCE_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent, contextlib.closing(Decoder()) as one:
        with pytest.raises(UserError, match="gave no frame"):
            next(one.frames(Request(parse_source(f"rtsp://127.0.0.1:{silent.getsockname()[1]}/x"), 32)))
        assert len(list(one.frames(Request(parse_source(str(write_video(tmp_path / "a.mp4", pictures(5)))), 32)))) == 5


def test_a_usb_camera_is_reopened_by_its_id(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CAMERAS_BY_ID", tmp_path)
    for name, number in (("usb-Other", 96), ("usb-Acme", 97)):
        (tmp_path / name).symlink_to(f"/dev/video{number}")
    source = sources.steadied(parse_source("camera97"))
    assert (source.location, source.shown) == (str(tmp_path / "usb-Acme"), "/dev/video97")


def test_an_unplugged_camera_is_waited_for(state):
    with running_daemon(state, "--stream", "cam=/dev/v4l/by-id/usb-No_Such_Camera") as server:
        wait_for(lambda: "No frames are coming from cam" in server.get("/healthz").text)
        assert server.process.poll() is None


@pytest.mark.skipif(not shutil.which("gst-launch-1.0"), reason="needs GStreamer")
def test_csi_goes_through_gstreamer(state):
    pipeline = "csi_pipeline=videotestsrc is-live=true pattern={sensor} ! video/x-raw,width=320,height=240"
    with running_daemon(state, "--stream", "csi18", "--set", pipeline, "--no-train") as server:
        wait_for(lambda: frames(server) > 20)
        family = psutil.Process(server.process.pid).children(recursive=True)
        assert "pattern=18" in family[-1].cmdline()
    wait_for(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in family), 30)
    broken = ("--set", "csi_pipeline=nosuchsrc")
    assert "nosuchsrc" in refusal("daemon", "--once", "--stream", "csi0", *broken, "--state", state, "--port", 0)

"""All that an http:// URL can be, from real servers on loopback."""

import contextlib
import functools
import hashlib
import http.server
import itertools
import re
import subprocess
import threading
import time

import numpy as np
import pytest

from hpq_device.capture import decoder
from hpq_device.capture.decoder import Decoder
from hpq_device.capture.decoding.request import Request
from hpq_device.capture.sources import parse_source
from hpq_edge.errors import UserError
from hpq_edge.images import to_jpeg
from testbed.cameras import PASSWORD, http_server, mjpeg_part, respond, rtsp_camera
from testbed.commands import free_port, ingest, running_daemon, wait_for
from testbed.media import NOON, ffmpeg, pictures, write_video
from tests.needs import needs

JPEGS = [to_jpeg(image) for image in pictures(40, size=128)]
MULTIPART = "multipart/x-mixed-replace; boundary=frame"


def files_of(folder):
    return http_server(functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder))


def read(url, count=None, **request):
    with contextlib.closing(Decoder(32)) as one:
        return list(itertools.islice(one.frames(Request(parse_source(url), **request)), count))


def frame_times(runs):
    return np.concatenate([np.linspace(r["time"], r["last_time"], r["last_frame"] - r["frame"] + 1) for r in runs])


def test_mjpeg_with_a_password_and_a_change_of_size(state):
    images = [*JPEGS[:20], *(to_jpeg(image, 70) for image in pictures(150, size=200))]

    def camera(request):
        if request.headers.get("Authorization") != "Basic YWRtaW46cC9zczp3QHJk":  # admin:p/ss:w@rd
            return respond(request, b"", 401, WWW_Authenticate='Basic realm="camera"')
        respond(request, Content_Type=MULTIPART)
        for image in images:
            request.wfile.write(mjpeg_part(image))
            time.sleep(0.03)

    with http_server(camera) as url:
        with running_daemon(state, "--stream", url.replace("//", "//admin:p/ss:w@rd@") + "/v", "--no-train") as server:
            wait_for(lambda: server.frames() > 40)
            assert server.status()["streams"][0]["source"] == f"{url}/v"
        assert "Trying again" not in server.log.read_text()


def test_a_still_cameras_frames_are_not_held_back_when_it_stalls(monkeypatch):
    resume = threading.Event()

    def camera(request):
        respond(request, Content_Type=MULTIPART)
        request.wfile.write(mjpeg_part(JPEGS[0]) * 40)
        resume.wait(60)

    monkeypatch.setattr(decoder, "CAMERA_SILENCE_SECONDS", 5)  # before the connection times out, which lets them go
    with http_server(camera) as url:
        got = read(url, 38, repeats=True)
        resume.set()
    assert [frame.is_repeat for frame in got] == [False] + [True] * 37


@pytest.mark.parametrize("stated", [True, False], ids=["with a length", "with none"])
def test_a_snapshot_url_is_polled_as_a_camera_and_its_query_arrives_whole(state, stated):
    asked = []

    def camera(request):
        asked.append(request.path)
        image = JPEGS[len(asked) % len(JPEGS)]
        respond(request, image if stated else None)
        request.wfile.write(b"" if stated else image)

    with http_server(camera) as url:
        address = f"{url}/snap.cgi?user=admin&password=Tr0ub@dor#1"
        with running_daemon(state, "--stream", address, "--fps", 10, "--no-train") as server:
            wait_for(lambda: server.frames() >= 15)
            assert server.status()["streams"][0]["condition"] == "reading"
            assert np.median(np.diff(frame_times(server.runs()))) == pytest.approx(0.1, abs=0.03)
            assert "dor" not in server.get("/v1/status").text
    assert set(asked) == {"/snap.cgi?user=admin&password=Tr0ub@dor%231"}
    assert "Trying again" not in server.log.read_text()


def test_a_digest_login_works():
    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    def camera(request):
        given = dict(re.findall(r'(\w+)="?([^",]*)', request.headers.get("Authorization", "")))
        parts = (given.get(name, "") for name in ("nonce", "nc", "cnonce", "qop"))
        if given.get("response") == md5(md5("admin", "cam", "p@ss"), *parts, md5("GET", "/snap")):
            return respond(request, JPEGS[0])
        respond(request, b"", 401, WWW_Authenticate='Digest realm="cam", nonce="7", qop="auth"')

    with http_server(camera) as url:
        assert len(read(url.replace("//", "//admin:p@ss@") + "/snap")) == 1
        with pytest.raises(UserError, match="HTTP 401"):
            read(url.replace("//", "//admin:wrong@") + "/snap")


def test_a_redirect_does_not_take_the_login_to_another_server():
    logins = []

    def other(request):
        logins.append(request.headers.get("Authorization"))
        respond(request, b"", 401, WWW_Authenticate='Basic realm="camera"')

    def camera(request):
        if "Authorization" not in request.headers:
            return respond(request, b"", 401, WWW_Authenticate='Basic realm="camera"')
        respond(request, b"", 302, Location=elsewhere)

    with http_server(other) as elsewhere, http_server(camera) as url, pytest.raises(UserError, match="401"):
        read(url.replace("//", "//admin:secret@"))
    assert set(logins) == {None}


@needs("ffmpeg")
@pytest.mark.parametrize("suffix", ["mkv", "ts", "h264", "mp4"])
def test_a_recording_on_a_server_is_read_whole_and_once_at_its_own_time(state, tmp_path, suffix):
    noise = np.random.default_rng(0).integers(256, size=(30, 256, 256, 3), dtype=np.uint8)  # so that it takes a seek
    name = f"20240501_120000.{suffix}"
    ffmpeg("-i", write_video(tmp_path / "clip.mkv", noise), "-c", "copy", tmp_path / name)
    with files_of(tmp_path) as url:
        with running_daemon(state, "--stream", f"{url}/{name}", "--no-train") as server:
            wait_for(lambda: server.status()["streams"][0]["condition"] == "watching" and server.frames() >= 30)
            assert frame_times(server.runs()) - NOON == pytest.approx(np.arange(30) / 15, abs=0.005)
        assert ingest(state, f"{url}/{name}")["frames"] == 30


@needs("ffmpeg")
def test_a_recording_with_no_stated_length_is_finite_too(state, tmp_path):
    clip = ffmpeg("-i", write_video(tmp_path / "clip.mp4", pictures(30)), "-c", "copy", tmp_path / "clip.ts")
    with http_server(lambda request: (respond(request), request.wfile.write(clip.read_bytes()))) as url:
        assert [ingest(state, url)["frames"] for _ in range(2)] == [30, 30]


def test_a_recording_that_is_replaced_by_one_of_equal_length_is_read(state, tmp_path):
    with files_of(tmp_path) as url:
        for scene in (0, 1):
            latest = write_video(tmp_path / "latest.mp4", pictures(30, scene))
            latest.write_bytes(latest.read_bytes().ljust(100_000, b"\0"))
            assert ingest(state, f"{url}/latest.mp4")["frames"] == 30 * (scene + 1)


@needs("ffmpeg")
def test_a_recording_that_grows_on_a_server_is_stored_once(state, tmp_path):
    plain = write_video(tmp_path / "plain.mp4", pictures(150, size=128))
    whole = ffmpeg("-i", plain, "-c", "copy", tmp_path / "now.ts").read_bytes()
    with files_of(tmp_path) as url:
        (tmp_path / "now.ts").write_bytes(whole[: len(whole) // 2])
        assert 0 < ingest(state, f"{url}/now.ts")["frames"] < 150
        (tmp_path / "now.ts").write_bytes(whole)
        assert ingest(state, f"{url}/now.ts")["frames"] == 150


@needs("ffmpeg")
def test_a_finished_playlist_is_a_recording_unless_it_was_read_live(state, tmp_path):
    plain = write_video(tmp_path / "plain.mp4", pictures(45))
    playlist = ffmpeg("-i", plain, "-c", "copy", "-hls_time", 1, "-hls_segment_type", "fmp4", tmp_path / "s.m3u8")
    ended = playlist.read_text()
    with files_of(tmp_path) as url:
        assert [ingest(state, f"whole={url}/s.m3u8")["frames"] for _ in range(2)] == [45, 45]
        playlist.write_text(ended[: ended.rindex("#EXTINF")])
        with running_daemon(state, "--stream", f"live={url}/s.m3u8", "--no-train") as server:
            time.sleep(3)
            playlist.write_text(ended)
            wait_for(lambda: server.stream_status("live")["condition"] == "watching" and server.frames("live"))
        assert ingest(state, f"live={url}/s.m3u8")["frames"] == 90


@needs("ffmpeg")
def test_live_fragmented_mp4_loses_nothing_to_a_reconnect_and_keeps_its_spacing(state, tmp_path):
    clip, connections = write_video(tmp_path / "clip.mp4", pictures(60)), itertools.count()

    def camera(request):
        if next(connections) >= 2:
            return respond(request, b"", 503)
        respond(request, Content_Type="video/mp4")
        play = ["ffmpeg", "-v", "error", "-re", "-i", clip, "-c", "copy", "-movflags", "frag_keyframe+empty_moov"]
        subprocess.run([*play, "-f", "mp4", "-"], stdout=request.wfile, stdin=subprocess.DEVNULL)

    with http_server(camera) as url, running_daemon(state, "--stream", url, "--no-train") as server:
        wait_for(lambda: "503" in server.log.read_text() and server.frames() >= 110)
        steps = np.diff(frame_times(server.runs()))
    assert (steps > 0).all()
    assert np.mean(np.abs(steps - 1 / 15) < 0.02) > 0.8


@needs("ffmpeg")
@pytest.mark.parametrize("dated", [True, False], ids=["dated", "undated"])
def test_live_hls_gives_each_frame_once_at_its_own_time_across_a_failure(state, tmp_path, dated):
    """The segments hold more frames than the queue does."""
    seconds, rate, count = 2, 150, 5
    made = ("-f", "lavfi", "-i", f"testsrc=s=64x48:r={rate}:d={seconds * count}", "-g", rate, "-pix_fmt", "yuv420p")
    ffmpeg(*made, "-hls_time", seconds, "-hls_list_size", 0, tmp_path / "s.m3u8")
    began, failures = [], itertools.count()

    def camera(request):
        began.append(time.time() - seconds)
        ready = min(count, int((time.time() - began[0]) / seconds))
        if request.path == "/s3.ts" and next(failures) == 0:
            return respond(request, b"", 503)
        if request.path.endswith(".ts"):
            return respond(request, (tmp_path / request.path[1:]).read_bytes())
        date = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(began[0])) + f"{began[0] % 1:.3f}Z"[1:]
        lines = [
            "#EXTM3U",
            f"#EXT-X-TARGETDURATION:{seconds}",
            *([f"#EXT-X-PROGRAM-DATE-TIME:{date}"] if dated else []),
        ]
        lines += [f"#EXTINF:{seconds},\ns{number}.ts" for number in range(ready)]
        respond(request, "\n".join(lines).encode())

    with http_server(camera) as url, running_daemon(state, "--stream", f"{url}/live", "--no-train") as server:
        wait_for(lambda: "stopped growing" in server.log.read_text())
        wait_for(lambda: server.frames() >= seconds * rate * count, 10)
        assert server.status()["dropped"] == 0
        true_times = np.arange(seconds * rate * count) / rate
        assert frame_times(server.runs()) - began[0] == pytest.approx(true_times, abs=0.05 if dated else 1)


@needs("mediamtx", "ffmpeg")
def test_hls_from_a_real_server(tmp_path):
    port, video = free_port(), write_video(tmp_path / "clip.mp4", pictures(150) * 5)
    with rtsp_camera(tmp_path, free_port(), video, f"hlsAddress: 127.0.0.1:{port}"):

        def frames():
            with contextlib.suppress(UserError):
                return read(f"http://admin:{PASSWORD}@127.0.0.1:{port}/cam/index.m3u8", 45, once=False)

        times = [frame.time for frame in wait_for(frames)]
    assert np.median(np.diff(times)) == pytest.approx(1 / 15, abs=0.002)
    assert times[-1] == pytest.approx(time.time(), rel=0, abs=30)

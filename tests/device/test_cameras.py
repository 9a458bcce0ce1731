"""Network streams, from real servers on loopback."""

import contextlib
import functools
import http.server
import shutil
import subprocess
import threading
import time

import pytest

from hpq_edge.images import to_jpeg
from tests.support import cli, free_port, pictures, running_daemon, wait_for, write_video

PASSWORD = "s3cret#@"


@contextlib.contextmanager
def http_server(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextlib.contextmanager
def rtsp_camera(folder, port, video):
    publish = f"ffmpeg -v error -re -stream_loop -1 -i {video} -c copy -rtsp_transport tcp -f rtsp rtsp://127.0.0.1:{port}/cam"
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
    with subprocess.Popen(["mediamtx", "camera.yml"], cwd=folder) as server:
        try:
            yield
        finally:
            server.send_signal(2)


def frames(server):
    return server.get("/v1/status").json()["frames"]


@pytest.mark.skipif(not (shutil.which("mediamtx") and shutil.which("ffmpeg")), reason="needs mediamtx and ffmpeg")
def test_an_rtsp_camera_is_waited_for_and_reopened(state, tmp_path):
    port, video = free_port(), write_video(tmp_path / "clip.mp4", pictures(60, size=128))
    with running_daemon(state, "--stream", f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/cam", "--no-train") as server:
        for _ in range(2):
            wait_for(lambda: server.get("/healthz").status_code == 503)
            enough = frames(server) + 10
            with rtsp_camera(tmp_path, port, video):
                wait_for(lambda enough=enough: frames(server) > enough, 60)
                assert server.get("/healthz").status_code == 200
    written = [server.log, *state.glob("state.sqlite*")]
    assert not any(b"s3cret" in path.read_bytes() for path in written)


def test_mjpeg_over_http(state):
    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for image in map(to_jpeg, pictures(150, size=128)):
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(image)
                    self.wfile.write(head + image + b"\r\n")
                    time.sleep(0.03)

    with http_server(Camera) as url, running_daemon(state, "--stream", f"{url}/video", "--no-train") as server:
        wait_for(lambda: frames(server) > 20)
        assert server.get("/v1/status").json()["streams"][0]["source"] == f"{url}/video"


def test_a_video_file_over_http_is_read_whole(state, tmp_path):
    write_video(tmp_path / "clip.mkv", pictures(140))
    with http_server(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)) as url:
        [status] = cli("daemon", "--once", "--stream", f"{url}/clip.mkv", "--no-train", "--state", state, "--port", 0)
    assert (status["frames"], status["dropped"]) == (140, 0)

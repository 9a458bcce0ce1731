"""Cameras on loopback: a real RTSP server with FFmpeg behind it, and web servers."""

import contextlib
import http.server
import signal
import subprocess
import threading
import time

import psutil

from testbed.commands import free_port, process_family, running_daemon, wait_for

PASSWORD = "s3cret#@"


@contextlib.contextmanager
def http_server(answer, tls=None):
    """Serves a handler class, or a function that takes the request's handler. Yields the server's URL."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(ConnectionError):
                answer(self)

    is_function = callable(answer) and hasattr(answer, "__code__")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler if is_function else answer) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def respond(request, body=None, status=200, **headers):
    """Sends the headers and, with a body, its length and itself."""
    request.send_response(status)
    if body is not None:
        request.send_header("Content-Length", str(len(body)))
    for name, value in headers.items():
        request.send_header(name.replace("_", "-"), value)
    request.end_headers()
    request.wfile.write(body or b"")


def mjpeg_part(image):
    return b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(image), image)


@contextlib.contextmanager
def rtsp_camera(folder, port, video, more_settings="hls: false"):
    """MediaMTX, playing the video at /cam to the user admin."""
    rate = "" if video.suffix == ".mp4" else "-r 15"  # a bare stream has no times of its own
    publish = f"ffmpeg -v fatal -re {rate} -i {video} -c copy -rtsp_transport tcp -f rtsp rtsp://127.0.0.1:{port}/cam"
    (folder / "camera.yml").write_text(f"""
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: false
webrtc: false
srt: false
{more_settings}
authInternalUsers:
  - {{user: any, permissions: [{{action: publish}}]}}
  - {{user: admin, pass: "{PASSWORD}", permissions: [{{action: read}}]}}
paths:
  cam: {{runOnInit: "{publish}", runOnInitRestart: true}}
""")
    with process_family(["mediamtx", "camera.yml"], cwd=folder) as server:
        yield server


def rtsp_faults(state, folder, codec, frozen_seconds=0):
    """Yields each fault with the seconds until /healthz showed it, and until frames came after it had passed."""
    port, video = free_port(), _video_of_changing_size(folder, codec)
    settings = folder / "settings.toml"
    settings.write_text(f"stream = ['cam=rtsp://admin:{PASSWORD}@127.0.0.1:{port}/cam', 'demo']")
    with running_daemon(state, "--config", settings, "--no-train") as server:
        down = _seconds_until_noticed(server)
        with rtsp_camera(folder, port, video) as camera:
            yield "down at the start", down, _seconds_until_resumed(server, more=40)
            assert "ended its stream" not in server.log.read_text()  # the size changed twice meanwhile
            decoders = psutil.Process(server.process.pid).children()
            assert not any("s3cret" in " ".join(process.cmdline()) for process in decoders)
            camera.send_signal(signal.SIGSTOP)
            down = _seconds_until_noticed(server)
            time.sleep(frozen_seconds)
            camera.send_signal(signal.SIGCONT)
            yield "frozen", down, _seconds_until_resumed(server)
            next(process for process in decoders if process.net_connections()).kill()
            time.sleep(0.6)
            yield "decoder killed", 0, _seconds_until_resumed(server)
        down = _seconds_until_noticed(server)
        with rtsp_camera(folder, port, video):
            yield "killed", down, _seconds_until_resumed(server)
        assert "s3cret" not in server.get("/v1/status").text
    assert not any(b"s3cret" in path.read_bytes() for path in (server.log, *state.glob("state.sqlite*")))


def _video_of_changing_size(folder, codec):
    """Its size and pixel format change every second."""
    kind = {"libx264": "h264", "libx265": "hevc"}[codec]
    parts = []
    for size, pixels in (("320x240", "yuv420p"), ("200x112", "yuv444p")):
        encode = f"ffmpeg -v error -f lavfi -i testsrc=s={size}:r=15:d=1 -c:v {codec} -g 5 -bf 0 -pix_fmt {pixels}"
        parts.append(subprocess.run([*encode.split(), "-f", kind, "-"], capture_output=True, check=True).stdout)
    path = folder / f"clip.{kind}"
    path.write_bytes(b"".join(parts) * 100)
    return path


def _seconds_until_resumed(server, more=10):
    started, before = time.monotonic(), server.frames("cam")
    wait_for(lambda: server.frames("cam") > before, 60)
    seconds = time.monotonic() - started
    wait_for(lambda: server.frames("cam") > before + more, 60)
    wait_for(lambda: server.get("/healthz").status_code == 200, 60)  # those frames may be from before the fault
    return seconds


def _seconds_until_noticed(server):
    started, other = time.monotonic(), server.frames("demo")
    wait_for(lambda: "No frames are coming from cam." in server.get("/healthz").text, 60)
    seconds = time.monotonic() - started
    wait_for(lambda: server.frames("demo") > other)
    time.sleep(0.6)  # for the last frames to be stored
    return seconds

"""Real parts for tests: pictures, videos, rounds, the command and a running daemon."""

import contextlib
import itertools
import json
import socket
import subprocess
import sys
import time

import numpy as np
import psutil

from hpq_device.capture import demo
from hpq_edge.images import to_jpeg
from hpq_edge.job import Job, RoundFolder, Sample
from hpq_edge.settings import Settings

COMMAND = [sys.executable, "-m", "hpq_edge"]


def pictures(count, scene=0, size=64, step=3):
    frames = demo.demo_frames(size, scene * demo.SCENE_FRAMES, step)
    return [frame.pixels for frame in itertools.islice(frames, count)]


def samples(count, scene=0, **fields):
    return [Sample(image=to_jpeg(pixels), scene=scene, **fields) for pixels in pictures(count, scene)]


def run_round(path, parent, material, **chosen):
    from hpq_export.jobs import run_job

    folder = RoundFolder(path)
    settings = Settings(
        {"size": 64, "head_steps": 60, "teacher": "none", "precision": "fp32", "scope": "head"}, **chosen
    )
    folder.write_job(Job(model=settings.model(), training=settings.training, parent=str(parent)), material)
    return run_job(folder, lambda *_: None), folder.candidate


def write_video(path, images, rate=15, **tags):
    import av

    with av.open(str(path), "w") as container:
        container.metadata.update(tags)
        stream = container.add_stream("libx264", rate=rate, options={"preset": "ultrafast", "crf": "18", "g": "15"})
        stream.height, stream.width = images[0].shape[:2]
        for pixels in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")))
        container.mux(stream.encode())
    return path


def write_folder(path, images):
    path.mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(images):
        (path / f"{number}.jpg").write_bytes(to_jpeg(pixels))
    return path


def attempt(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def cli(*arguments):
    """The records that a successful command prints."""
    done = attempt(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def refusal(*arguments, **options):
    """The one sentence with which a command fails."""
    done = attempt(*arguments, **options)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr.strip().splitlines()[-1]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


@contextlib.contextmanager
def running_daemon(state, *arguments, log_folder=None, **options):
    """Yields an HTTP client, whose `process` is the daemon and whose `log` is its standard error."""
    import httpx

    port, log = free_port(), (log_folder or state.parent) / f"daemon-{time.monotonic_ns()}.log"
    command = [*COMMAND, "daemon", "--state", state, "--port", port, *arguments]
    with (
        log.open("w") as output,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        client.process, client.log = (
            subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options),
            log,
        )
        try:
            wait_for(lambda: "Serving" in log.read_text() or client.process.poll() is not None)
            assert client.process.poll() is None, log.read_text()
            yield client
        finally:
            client.process.terminate()
            client.process.wait(30)
    assert "Traceback" not in log.read_text()


@contextlib.contextmanager
def process_family(command, **options):
    """Runs another project's server; kills it and all that it started."""
    with psutil.Popen(command, stdout=subprocess.DEVNULL, **options) as parent:
        try:
            yield parent
        finally:
            for process in (*parent.children(recursive=True), parent):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

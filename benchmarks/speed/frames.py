"""CPU time a frame, for files and for a live camera. Start-up is measured apart, on a short input, and taken off."""

import functools
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil

from common import hpq_edge, repeated, serving, write_video
from hpq_device.capture.finite import file_frames
from hpq_edge.appearance import cells_of
from speed.bench import cpu_seconds, row
from testbed.cameras import PASSWORD, rtsp_camera
from testbed.commands import free_port

LIVE_SECONDS = 20


def files(bench):
    inputs = {}
    for name, clip, size, frames in (("480p", "room", (854, 480), 9000), ("1080p", "terrace", (1920, 1080), 1000)):
        short, long = bench.video(clip, size, 100), bench.work / f"long{size[1]}.mp4"
        inputs[name] = short, long, repeated(short, long, frames) - 100
    inputs["a folder of 480p JPEGs"] = bench.photos(100), bench.photos(3100), 3000
    inputs["a folder of 1080p JPEGs"] = bench.photos(100, (1920, 1080)), bench.photos(1100, (1920, 1080)), 1000
    for name, (short, long, frames) in inputs.items():

        def each(command, short=short, long=long, frames=frames):
            return 1000 * (cpu_seconds(lambda: command(long)) - cpu_seconds(lambda: command(short))) / frames

        ours = each(lambda source: bench.daemon("--once", "--every-frame", "--stream", source))
        peer, decoding = (
            each(lambda source: bench.peer("onnx_loop", bench.fp32, source)),
            each(lambda source: bench.peer("floor", source)),
        )
        floor = each(lambda source: bench.peer("floor", source, bench.work / "live/encoder.onnx"))
        yield row(f"CPU a frame, {name}, against OpenCV and ONNX Runtime (floor: {floor:.2f} ms)", ours, peer, "ms")
        if name == "1080p":
            yield row(f"the same above decoding, which takes {decoding:.2f} ms", ours - decoding, peer - decoding, "ms")
        if name == "480p":
            whole, part = (cpu_seconds(functools.partial(bench.peer, "torch_loop", long, most)) for most in (1100, 100))
            yield row("the same against eager torch", ours, whole - part, "ms")


def shares_of_a_core(processes, seconds):
    def nanoseconds(process):
        tasks = (Path(f"/proc/{member.pid}/task") for member in (process, *process.children(recursive=True)))
        return sum(int(path.read_text().split()[0]) for task in tasks for path in task.glob("*/schedstat"))

    before = np.array([nanoseconds(process) for process in processes])
    time.sleep(seconds)
    return ([nanoseconds(process) for process in processes] - before) / 1e7 / seconds


def still_video(bench):
    """An empty hall with sensor noise, in which someone moves for half a second in every ten."""
    if not (video := bench.work / "still.mp4").exists():
        frames, rng = [np.asarray(image) for image in bench.images("hall", (854, 480), 100)], np.random.default_rng(0)
        noises = [rng.normal(0, 2, (480, 854, 1)) for _ in range(7)]
        scene = [(frames[0] + noises[n % 7]).clip(0, 255).astype(np.uint8) for n in range(285)] + frames[55::3]
        write_video(video, scene * 6, (854, 480), 30, crf="23", bf="0", g="60")
    return video


def live(bench):
    video, port = still_video(bench), free_port()
    url = f"rtsp://admin:{PASSWORD.replace('#', '%23').replace('@', '%40')}@127.0.0.1:{port}/cam"
    with rtsp_camera(bench.work, port, video), serving(state := bench.state(), "--stream", url) as server:
        time.sleep(2)
        with psutil.Popen(list(map(str, bench.peer("onnx_loop", bench.fp32, url))), stderr=subprocess.DEVNULL) as loop:
            time.sleep(6)
            ours, peer = shares_of_a_core([server.process, loop], LIVE_SECONDS)
            loop.kill()
    yield row("a live RTSP camera, 480p at 30 a second, mostly still", ours, peer, "% of a core")
    assert hpq_edge("status", "--state", state)[0]["dropped"] == 0
    with serving(bench.state(), "--stream", bench.nothing) as server:
        time.sleep(1)
        yield "no frames arriving", f"{shares_of_a_core([server.process], 4)[0]:.2f} % of a core", "", ""


def motion_passed_over(bench):
    """Each frame as it really is, beside the pixels whose code it gets."""
    changes = []
    for path in (*bench.videos.glob("*.mp4"), still_video(bench)):
        for real, given in zip(file_frames(path, 128), file_frames(path, 128, repeats=True), strict=True):
            if given.is_repeat:
                changes.append(np.abs(cells_of(real.pixels) - cells_of(given.pixels)).max())
    work = f"the largest change in {len(changes):,} frames that were taken as still, of that camera and the ten clips"
    yield work, f"{max(changes):.1f} grey levels", "", ""

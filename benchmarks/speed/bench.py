"""What every row starts from: a state after a round, its generation 0 as the peers' model, and inputs."""

import functools
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np

from common import hpq_edge, store_codes, write_video
from testbed.commands import COMMAND

PEERS = Path(__file__).with_name("peers.py")


class Bench:
    """The states and inputs of one run, each made when it is first asked for."""

    def __init__(self, videos, work):
        self.videos, self.work, self.trained, self.fp32 = videos, work, work / "trained", work / "fp32/encoder.onnx"
        self.nothing = work / "nothing"
        if not self.trained.exists():
            self.nothing.mkdir(parents=True)
            hpq_edge("export", "--state", self.trained, "--out", self.fp32.parent)
            hpq_edge("daemon", "--once", "--stream", videos / "cars.mp4", "--state", self.trained, "--port", 0)
            hpq_edge("delete", "--stream", "cars", "--state", self.trained)
            hpq_edge("export", "--state", self.trained, "--out", work / "live")

    def state(self):
        shutil.rmtree(self.work / "state", ignore_errors=True)
        return shutil.copytree(self.trained, self.work / "state")

    def daemon(self, *options):
        return [*COMMAND, "daemon", "--state", self.state(), "--no-train", "--port", 0, *options]

    def peer(self, name, *arguments):
        return [sys.executable, PEERS, name, *arguments]

    def archive(self, runs, frames_a_run=1):
        """A state with that many random codes, four to a moment."""
        if not (state := self.work / f"archive{runs}").exists():
            store_codes(shutil.copytree(self.trained, state), [1], runs, None, 4 * frames_a_run, 4)
        return state

    def images(self, clip, size, count):
        with av.open(str(self.videos / f"{clip}.mp4")) as video:
            for frame in itertools.islice(video.decode(video=0), count):
                yield frame.to_image(width=size[0], height=size[1])

    def video(self, clip, size, count=300):
        if not (path := self.work / f"{clip}{size[1]}.mp4").exists():
            write_video(path, map(np.asarray, self.images(clip, size, count)), size, 30, crf="23", bf="0")
        return path

    @functools.cache  # noqa: B019 (there is one bench)
    def photos(self, count, size=(640, 480)):
        """200 different pictures, over and over. Bytes after its end make each file unlike the others."""
        if not (folder := self.work / f"photos{count}-{size[1]}").exists():
            folder.mkdir()
            for number, image in enumerate(self.images("lab", size, min(count, 200))):
                image.save(folder / f"{number}.jpg", quality=90)
            for number in range(200, count):
                content = (folder / f"{number % 200}.jpg").read_bytes()
                (folder / f"{number}.jpg").write_bytes(content + b"%d" % number)
        return folder


def cpu_seconds(command):
    """Of `command()`'s process and the children that it waits for: the least of three runs."""
    times = []
    for _ in range(3):
        process = subprocess.Popen(list(map(str, command())), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, process.args
        times.append(usage.ru_utime + usage.ru_stime)
    return min(times)


def median_ms(work, queries):
    times = []
    for query in queries:
        started = time.perf_counter()
        work(query)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def row(work, ours, peer, unit, lower_is_better=True):
    ratio = peer / ours if lower_is_better else ours / peer
    return work, *(f"{value:,.{2 if value < 10 else 0}f} {unit}" for value in (ours, peer)), f"{ratio:.2f}"

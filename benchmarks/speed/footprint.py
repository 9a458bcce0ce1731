"""Start-up and memory, beside the eager torch script."""

import statistics
import subprocess
import time

import psutil

from common import serving
from speed.bench import row
from testbed.commands import COMMAND


def wall_seconds(command, repeats=1):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def megabytes(process):
    return sum(member.memory_info().rss for member in (process, *process.children())) / 2**20


def start_and_memory(bench):
    state, video = bench.archive(10**7), bench.work / "long480.mp4"
    photo = next(bench.photos(100).iterdir()).read_bytes()
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, bench.peer("torch_loop", video, 1))), stdout=subprocess.PIPE) as script:
        script.stdout.readline()
        peer = time.perf_counter() - started
    started = time.perf_counter()
    with serving(state, "--stream", "demo", "--no-train") as server:
        assert server.connect()("/v1/encode", photo)[0] == 200
        yield row(
            "start to the first code, with 10 million frames stored, against eager torch",
            time.perf_counter() - started,
            peer,
            "s",
        )
    for words in (["--help"], ["status", "--state", state]):
        yield f"`{words[0]}`", f"{wall_seconds([*COMMAND, *words], 5):.2f} s", "", ""

    with psutil.Popen(list(map(str, bench.peer("torch_loop", video))), stdout=subprocess.DEVNULL) as script:
        time.sleep(peer + 1)
        peer = megabytes(script)
        script.kill()
    for name, folder in (("a new state", bench.state()), ("100 million frames stored", bench.archive(25 * 10**6, 4))):
        with serving(folder, "--stream", f"{time.time_ns()}={video}", "--no-train", "--fps", 200) as server:
            ask = server.connect()
            for _ in range(4):
                assert ask("/v1/search", photo)[0] == 200
                time.sleep(0.4)
            yield row(
                f"memory of the daemon and its decoder after searches, {name}", megabytes(server.process), peer, "MB"
            )

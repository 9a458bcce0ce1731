"""Joins clips into one stream, runs `daemon --once` with default settings, and searches for a frame of each clip.

python benchmarks/whole_loop.py VIDEOS all room board,hall,terrace
"""

import argparse
import bisect
import io
import json
import subprocess
import tempfile
import time
from pathlib import Path

import av
import psutil

from common import hpq_edge, join_videos, print_table
from testbed.commands import COMMAND

QUERIES_A_CLIP = 10


def query_images(path):
    with av.open(str(path)) as clip:
        step = clip.streams.video[0].frames // QUERIES_A_CLIP
        for number, frame in enumerate(clip.decode(video=0)):
            if number % step == step // 2:
                frame.to_image().save(buffer := io.BytesIO(), "JPEG")
                yield buffer.getvalue()


def measure(videos, names, work):
    paths = sorted(videos.glob("*.mp4")) if names == "all" else [videos / f"{name}.mp4" for name in names.split(",")]
    stream, state = work / f"{names}.mp4", work / names
    ends = join_videos(paths, stream)
    daemon = [*COMMAND, "daemon", "--stream", stream, "--state", state, "--port", "0"]
    process, memory = psutil.Popen([*daemon, "--once"], stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        memory = max(memory, process.memory_info().rss)
        time.sleep(0.1)
    [status], right = hpq_edge("status", "--state", state), []
    with subprocess.Popen([*daemon, "--no-train"], stdout=subprocess.DEVNULL) as server:
        while not (url := hpq_edge("status", "--state", state)[0]["url"]):
            time.sleep(0.1)
        for clip, path in enumerate(paths):
            for image in query_images(path):
                reply = subprocess.check_output(
                    ["curl", "-sS", "--data-binary", "@-", f"{url}/v1/search?k=1"], input=image
                )
                right.append(bisect.bisect_right(ends, json.loads(reply)["hits"][0]["frame"]) == clip)
        server.terminate()
    shifts = [event["frame"] for event in hpq_edge("events", "--state", state) if event["type"] in ("shift", "return")]
    found = sum(any(abs(shift - cut) <= 60 for shift in shifts) for cut in ends[:-1])
    return (
        names,
        f"{status['frames']} of {ends[-1]}",
        f"{found} of {len(ends) - 1}, {len(shifts) - found} false",
        f"{status['generation']} of {status['rounds']}",
        "/".join(map(str, status["replay"].values())),
        f"{sum(right)} of {len(right)}",
        round(memory / 2**20),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("streams", nargs="+", help="`all`, or clips' names joined by commas")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        header = ["clips", "frames stored", "cuts found", "rounds live", "replay", "own clip first", "daemon, MB"]
        print_table(header, (measure(options.videos, names, Path(scratch)) for names in options.streams))

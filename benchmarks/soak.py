"""A million frames and 30 swaps under steady requests: the memory and file handles of the daemon and its decoder.

python benchmarks/soak.py VIDEOS BUNDLE...

The swaps go round the bundles, which `hpq-edge export` wrote.
"""

import argparse
import itertools
import json
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from common import hpq_edge, join_videos, print_table, repeated, serving
from hpq_edge.images import to_jpeg


def rows(videos, bundles, frames, swaps, work):
    state, turns = work / "state", itertools.cycle(bundles)
    join_videos(sorted(videos.glob("*.mp4")), work / "joined.mp4", (192, 128))
    repeated(work / "joined.mp4", work / "long.mp4", frames + 50_000)  # so that the decoder is there at the end
    hpq_edge("generations", "import", next(turns), "--state", state)
    image, requests, done = to_jpeg(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)), [], []
    with serving(state, "--stream", work / "long.mp4", "--no-train") as server:

        def ask():
            connection = server.connect()
            while not done:
                for path in ("/v1/encode", "/v1/search"):
                    started = time.monotonic()
                    requests.append((connection(path, image)[0] == 200, time.monotonic() - started))
                time.sleep(0.2)

        (asking := threading.Thread(target=ask)).start()
        swapped, marks = 0, [frames // 10, frames // 2, 3 * frames // 4, frames]
        while marks:
            stored = (status := json.loads(server.connect()("/v1/status")[1]))["frames"]
            if stored >= marks[0] and not status["training"]:  # fitting a bridge takes more, for a few seconds
                family = [server.process, *server.process.children()]
                usage = sum(each.memory_info().rss for each in family) // 2**20, sum(each.num_fds() for each in family)
                log, failed = (state / "state.sqlite-wal").stat().st_size / 1e6, sum(not ok for ok, _ in requests)
                slowest = round(1000 * max(seconds for _, seconds in requests))
                yield f"{marks.pop(0):,}", swapped, *usage, log, f"{failed} of {len(requests):,}", slowest
            elif swapped < swaps and stored > (swapped + 0.3) * frames / swaps:
                hpq_edge("generations", "import", next(turns), "--state", state)
                swapped += 1
            time.sleep(1)
        done.append(True)
        asking.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("bundles", nargs="+", type=Path)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--swaps", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        header = ["frames", "swaps", "resident MB", "file handles", "log, MB", "failed requests", "slowest, ms"]
        print_table(header, rows(options.videos, options.bundles, options.frames, options.swaps, Path(scratch)))

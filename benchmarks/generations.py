"""The time of a search through HTTP, when moments that have no picture keep the entries of many generations.

python benchmarks/generations.py BUNDLE...

The same number of random codes lies under one generation, and under fifty that are imported from the bundles in turn.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from common import hpq_edge, linked, print_table, serving, store_codes
from hpq_edge.images import to_jpeg
from testbed.media import pictures, write_folder

COUNTS = (15_000, 150_000, 1_000_000)
KEEP_ALL = ("--set", "kept_backbones=50", "--set", "kept_generations=50")


def median_milliseconds(state, nothing):
    with serving(state, "--no-train", "--stream", nothing) as daemon:
        ask, times = daemon.connect(), []
        for image in map(to_jpeg, pictures(200)):
            started = time.perf_counter()
            assert ask("/v1/search", image)[0] == 200
            times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


def rows(bundles, work):
    one, fifty, nothing = work / "one", work / "fifty", linked(work / "nothing", [])
    hpq_edge("generations", "import", bundles[-1], "--state", one)
    for number in range(50):
        hpq_edge("generations", "import", bundles[number * len(bundles) // 50], "--state", fifty, *KEEP_ALL)
    photos = write_folder(work / "photos", pictures(100))  # the bridge is fitted on stored pictures
    for stored, count in zip((0, *COUNTS), COUNTS, strict=False):
        for state, generations in ((one, 1), (fifty, 50)):
            store_codes(state, range(generations), (count - stored) // generations)
            hpq_edge("daemon", "--once", "--no-train", "--stream", photos, "--state", state, "--port", 0)
        first, second = median_milliseconds(one, nothing), median_milliseconds(fifty, nothing)
        yield f"{count:,}", first, second, second / first


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="+", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["moments", "one generation, ms", "fifty, ms", "ratio"], rows(options.bundles, Path(scratch)))

"""The rest of the product at a usual size and at ten times it. A row is its work, the two times, and their ratio."""

import json
import sys
import time

from common import serving
from speed.bench import median_ms
from speed.footprint import wall_seconds
from testbed.commands import COMMAND


def row(work, small, large, unit):
    return work, f"{small:.2f} {unit}", f"{large:.2f} {unit}", f"{large / small:.1f}"


def labelled(bench, count):
    if not (folder := bench.work / f"labelled{count}").exists():
        for clip in ("hall", "lab", "cars", "room"):
            for number, image in enumerate(bench.images(clip, (64, 64), count // 4)):
                (path := folder / ("test" if number % 5 == 0 else "train") / clip).mkdir(parents=True, exist_ok=True)
                image.save(path / f"{number}.jpg")
    return folder


def commands(bench):
    small, large, photo = bench.archive(10**6), bench.archive(10**7), next(bench.photos(100).iterdir())
    for name, words in (
        ("export", ["--out", bench.work / "out"]),
        ("search", [photo]),
        ("codes", ["--out", bench.work / "codes.parquet"]),
    ):
        times = (wall_seconds([*COMMAND, name, *words, "--state", state]) for state in (small, large))
        yield row(f"`{name}`, with 1 million codes stored", *times, "s")
    folders = bench.photos(1000, (320, 240)), bench.photos(10_000, (320, 240))
    yield row(
        "`encode`, 1,000 files",
        *(wall_seconds([*COMMAND, "encode", folder, "--state", small]) for folder in folders),
        "s",
    )
    script = "import sys, pathlib, hpq_edge; hpq_edge.Encoder(sys.argv[1]).encode(pathlib.Path(sys.argv[2]).iterdir())"
    yield row(
        "`Encoder.encode`, 1,000 files",
        *(wall_seconds([sys.executable, "-c", script, bench.work / "live", folder]) for folder in folders),
        "s",
    )
    options = ["--tasks", 2, "--epochs", 5, "--baseline", "none"]
    times = (
        wall_seconds(
            [*COMMAND, "evaluate", labelled(bench, count), *options, "--out", bench.work / f"out{time.time_ns()}"]
        )
        for count in (100, 1000)
    )
    yield row("`evaluate`, 100 images", *times, "s")


def routes(bench):
    photo, times = next(bench.photos(100).iterdir()).read_bytes(), {}
    for count in (10**6, 10**7):
        with serving(bench.archive(count), "--stream", bench.nothing) as server:
            ask, middle = server.connect(), count // 2000
            page = ("status", "timelines", "events?last=200", "generations", "watches", "moments", "codes/latest")
            for name, requests in {
                "/v1/codes, a page of 1,000": [(f"/v1/codes?after={count // 2}", None)],
                "/v1/search": [("/v1/search", photo)],
                "/v1/search in 1% of the time": [(f"/v1/search?since={middle}&until={middle * 1.02}", photo)],
                "/v1/search in half of it": [(f"/v1/search?since={middle}&stream=filled", photo)],
                "all that the page asks for in a second": [(f"/v1/{path}", None) for path in page],
            }.items():

                def work(_, requests=requests, ask=ask):
                    for request in requests:
                        status, reply = ask(*request)
                        assert status == 200 and json.loads(reply).get("hits", True), reply

                times.setdefault(name, []).append(median_ms(work, range(15)))
    for name, pair in times.items():
        yield row(f"{name}, with 1 million codes stored", *pair, "ms")

"""How well a video's frames are found again, before and after the daemon's own rounds.

python benchmarks/video_search.py VIDEOS/room.mp4 VIDEOS/cars.mp4

The daemon sees four frames of every five. Queries are the held-out frames in which something moves, as JPEGs.
The last two columns ask with the stored frames just before those.
"""

import argparse
import tempfile
from pathlib import Path

import av
import numpy as np

from common import hpq_edge, print_table, write_video
from hpq_edge.encoder import Encoder
from hpq_edge.evaluation import scores
from hpq_edge.images import read_image, scale

MOVED_SHARE = 0.005  # of the pixels, by more than 20 levels since the frame before


def measure(video, work, train_options):
    with av.open(str(video)) as clip:
        rate, frames = clip.streams.video[0].average_rate, [frame.to_image() for frame in clip.decode(video=0)]
    small = np.array([scale(frame, 128) for frame in frames], np.int16)
    moving = np.append(False, (np.abs(np.diff(small, axis=0)).max(3) > 20).mean((1, 2)) > MOVED_SHARE)
    numbers = np.arange(len(frames))
    shown, asked = numbers[numbers % 5 != 2], numbers[(numbers % 5 == 2) & moving]
    stream, state, queries, stored = (work / name for name in ("shown.mp4", "state", "queries", "stored"))
    for folder in (queries, stored):
        folder.mkdir(parents=True)
    write_video(stream, (np.asarray(frames[number]) for number in shown), frames[0].size, rate)
    for number in asked:
        frames[number].save(queries / f"{number}.jpg")
        frames[number - 1].save(stored / f"{number}.jpg")

    def found(searched, folder, asked):
        records = hpq_edge("search", folder, "-k", 5, "--state", searched)
        spans = np.array([[(shown[hit["frame"]], shown[hit["last_frame"]]) for hit in r["hits"]] for r in records])
        gaps = np.maximum(spans[..., 0] - asked[:, None], asked[:, None] - spans[..., 1])
        return float(100 * (gaps <= 2 * rate).any(1).mean())

    def code_map(generation):
        hpq_edge("export", "--state", state, "--generation", generation, "--out", work / "bundle")
        encoder, order = Encoder(work / "bundle"), np.random.default_rng(0).permutation(shown)
        tables = encoder.encode([read_image(queries / f"{number}.jpg", 128).pixels for number in asked]).table
        distances = scores.by_code(tables, encoder.encode(small[order].astype(np.uint8)).code)
        near = np.abs(order[scores.nearest(distances, len(asked), 20)[1]] - asked[:, None]) <= rate
        return float(100 * (near.cumsum(1) / np.arange(1, 21) * near).sum(1).mean() / 20)

    daemon, untrained = ("daemon", "--once", "--port", 0, "--stream", stream), work / "untrained"
    hpq_edge(*daemon, "--state", untrained, "--no-train")
    [status] = hpq_edge(*daemon, "--state", state, *train_options)
    maps = code_map(0), code_map(status["generation"])
    rates = [found(each, *asking) for asking in ((queries, asked), (stored, asked - 1)) for each in (untrained, state)]
    return video.stem, len(asked), status["rounds"], *maps, *rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to the daemon.")
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, help="an empty folder in which to leave the states")
    options, rest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        header = [
            "video",
            "queries",
            "rounds",
            "mAP of codes, before",
            "after",
            "top 5, before",
            "after",
            "top 5 of stored frames, before",
            "after",
        ]
        print_table(
            header, (measure(video, (options.keep or Path(scratch)) / video.stem, rest) for video in options.videos)
        )

"""Watches and novel moments on real clips, through the daemon.

python benchmarks/alerts.py VIDEOS DATA/pacs/photo

Each clip plays three times. A photograph, of 45% of its width and height, stands in it for 30 frames of the second
playing, which is novel, and again in the third. A watch is given three frames of the first time. Another watch is given
three frames of the clip `cars` with nothing in view, and is scored against subtraction of its median frame.
"""

import argparse
import random
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from common import hpq_edge, print_table, write_video
from hpq_device.capture.finite import file_frames
from hpq_edge.folders import media_files

SIZE, SIDE, VISIT = 256, 115, 30


def events_of(frames, examples, work, bundle):
    (work / "examples").mkdir(parents=True)
    for number, pixels in enumerate(examples):
        Image.fromarray(pixels).save(work / f"examples/{number}.jpg", quality=90)
    write_video(work / "clip.mp4", frames, (SIZE, SIZE))
    state = ("--state", work / "state")
    hpq_edge("generations", "import", bundle, *state)
    hpq_edge("watches", "add", "it", work / "examples", *state)
    hpq_edge("daemon", "--once", "--no-train", "--port", 0, "--stream", work / "clip.mp4", *state)
    events, matching = hpq_edge("events", *state), np.zeros(len(frames), bool)
    for event in events:
        if event["watch"]:
            matching[event["frame"] :] = event["type"] == "watch_started"
    return matching, [event["frame"] for event in events if event["type"] == "novel"]


def rows(videos, photos, work, bundle):
    rng = random.Random(0)
    for path in sorted(videos.glob("*.mp4")):
        clip = np.array([frame.pixels for frame in file_frames(path, SIZE)])[:600]
        frames, there = np.concatenate([clip] * 3), np.zeros(3 * len(clip), bool)
        first, second = (turn * len(clip) + rng.randrange(len(clip) - 2 * VISIT) for turn in (1, 2))
        there[first : first + VISIT] = there[second : second + VISIT] = True
        frames[there, 110 : 110 + SIDE, 70 : 70 + SIDE] = (
            Image.open(rng.choice(photos)).convert("RGB").resize((SIDE, SIDE))
        )
        matching, novel = events_of(frames, frames[first : first + VISIT : 10], work / path.stem, bundle)
        found = any(first - 4 <= frame < first + VISIT for frame in novel)
        others = sum(frame < len(clip) for frame in novel), sum(frame >= len(clip) for frame in novel) - found
        yield (
            path.stem,
            f"{matching[second : second + VISIT].mean():.0%}",
            f"{matching[~there].mean():.1%}",
            found,
            *others,
        )
        if path.stem == "cars":
            grey = clip.mean(3) / clip.mean((1, 2, 3))[:, None, None]
            covered = (np.abs(grey - np.median(grey, 0)) > 0.3).mean((1, 2))
            empty, busy = covered < 0.002, covered > 0.05
            matching, _ = events_of(clip, clip[rng.sample(np.flatnonzero(empty).tolist(), 3)], work / "empty", bundle)
            yield "cars, watching for none", f"{matching[empty].mean():.0%}", f"{matching[busy].mean():.1%}", "", "", ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--bundle", type=Path, help="an exported generation; by default, generation 0")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not options.bundle:
            hpq_edge("export", "--state", f"{scratch}/first", "--out", scratch)
        header = [
            "clip",
            "watch on, when it is there",
            "when it is not",
            "novel found",
            "other novel, first playing",
            "later",
        ]
        print_table(
            header, rows(options.videos, list(media_files(options.photos)), Path(scratch), options.bundle or scratch)
        )

"""The smallest object that search finds: photographs are pasted into a real clip, and each is then looked for.

python benchmarks/small_objects.py VIDEOS/hall.mp4 DATA/pacs/photo

The query shows the same object in the same place on another frame. It is found if the first hit shows it too.
"""

import argparse
import itertools
import random
import tempfile
from pathlib import Path

import av
import numpy as np
from PIL import Image

from common import hpq_edge, print_table, write_video
from hpq_edge.folders import media_files

SHARES = (3, 6, 10, 15, 20, 30)  # per cent of the frame's width and height
OBJECTS, SHOWN, BETWEEN = 12, 6, 6
REGION = "30%x30%+35%+55%"


def pasted(frame, photo, share):
    frame, size = frame.copy(), [round(side * share / 100) for side in frame.size]
    frame.paste(photo.resize(size), (frame.width // 2 - size[0] // 2, round(frame.height * 0.7) - size[1] // 2))
    return frame


def rows(video, photos, work):
    with av.open(str(video)) as clip:
        frames = [frame.to_image(width=640, height=480) for frame in clip.decode(video=0)]
    rng, playing, shown = random.Random(0), itertools.cycle(frames), []
    (queries := work / "queries").mkdir()
    shares = [share for share in SHARES for _ in range(OBJECTS)]
    for number, (share, path) in enumerate(zip(shares, rng.sample(photos, len(shares)), strict=True)):
        photo = Image.open(path).convert("RGB")
        shown += [pasted(next(playing), photo, share) for _ in range(SHOWN)]
        shown += itertools.islice(playing, BETWEEN)
        pasted(rng.choice(frames), photo, share).save(queries / f"{number}.jpg")
    write_video(work / "clip.mp4", map(np.asarray, shown), frames[0].size)
    for name, region in (("the whole frame", ()), (f"the region {REGION}", ("--region", REGION))):
        for when, training in (("before", "--no-train"), ("after", "--train")):
            state = ("--state", work / f"{when}{len(region)}", *region)
            hpq_edge("daemon", "--once", "--port", 0, *state, training, "--stream", work / "clip.mp4")
            hits = [record["hits"][0] for record in hpq_edge("search", queries, "-k", 1, *state)]
            starts = np.arange(len(hits)) * (SHOWN + BETWEEN)
            found = [
                hit["frame"] < start + SHOWN and hit["last_frame"] >= start
                for hit, start in zip(hits, starts, strict=True)
            ]
            yield f"{name}, {when} a round", *np.reshape(found, (len(SHARES), -1)).sum(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("photos", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        header = [f"found of {OBJECTS}, by the object's side", *(f"{share}%" for share in SHARES)]
        print_table(header, rows(options.video, list(media_files(options.photos)), Path(scratch)))

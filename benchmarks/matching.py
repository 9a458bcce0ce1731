"""How often the first hit is a `match`, for frames that a camera saw and for pictures that none did.

python benchmarks/matching.py VIDEOS DATA/pacs/photo room hall,cars,highway

Each group of clips is one site. Its daemon sees four frames of every five, and the others are the queries.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import av
import numpy as np

from common import hpq_edge, linked, print_table, write_video

QUERIES = 100  # of each clip


def frames_of(clip):
    with av.open(str(clip)) as video:
        return [frame.to_ndarray(width=640, height=360, format="rgb24") for frame in video.decode(video=0)]


def prepare(clip, work):
    """Writes the video that the daemon sees, and a folder of the frames that it misses."""
    frames, snapshots = frames_of(clip), work / clip.stem
    write_video(work / clip.name, [frame for number, frame in enumerate(frames) if number % 5], (640, 360))
    snapshots.mkdir()
    missed = frames[::5]
    for number in np.unique(np.linspace(0, len(missed) - 1, QUERIES).astype(int)):
        av.VideoFrame.from_ndarray(missed[number]).to_image().save(snapshots / f"{number}.jpg", quality=85)


def matches(state, folders):
    records = hpq_edge("search", *folders, "-k", 1, "--state", state)
    return f"{np.mean([record['hits'][0]['match'] for record in records]):.1%} of {len(records)}"


def rows(options, work):
    clips = sorted(options.videos.glob("*.mp4"))
    for clip in clips:
        prepare(clip, work)
    photos = linked(work / "photos", sorted(options.photos.rglob("*.jpg")))
    for site, training in itertools.product(options.sites, ("--no-train", "--train")):
        names, state = site.split(","), work / f"{site}{training}"
        streams = [f"--stream={work / name}.mp4" for name in names]
        [status] = hpq_edge("daemon", "--once", training, *streams, "--state", state, "--port", 0)
        seen, others = [work / name for name in names], [work / clip.stem for clip in clips if clip.stem not in names]
        yield site, status["generation"], matches(state, seen), matches(state, others), matches(state, [photos])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("sites", nargs="+", metavar="CLIP,CLIP")
    parser.add_argument("--keep", type=Path, help="an empty folder in which to leave the states")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        header = ["site", "generation", "its own frames", "other cameras' frames", "photographs"]
        print_table(header, rows(options, options.keep or Path(scratch)))

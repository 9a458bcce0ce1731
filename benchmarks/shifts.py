"""The daemon's shift detector beside river's ADWIN, on the same streams of the same features.

python benchmarks/shifts.py VIDEOS DATA/cifar100 DATA/pacs
"""

import argparse
import itertools
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from river.drift import ADWIN

from common import hpq_edge, print_table
from hpq_device.analysis.observation import Observation
from hpq_device.capture.finite import file_frames
from hpq_device.daemon.scene_recorder import SceneRecorder
from hpq_device.records import Frame
from hpq_device.store import events
from hpq_device.store.database import connect
from hpq_edge.appearance import cells_of
from hpq_edge.encoder import Encoder
from hpq_edge.evaluation.tasks import read_dataset, split_into_tasks
from hpq_edge.retrieval import unit

ADWIN_DELTAS = (0.1, 2e-3, 1e-6, 1e-12)
RNG = np.random.default_rng(0)


def ours(stream):
    """Each alarm's frame, and whether it was a return."""
    db = connect(None, write=True)
    recorder = SceneRecorder(db, "s", SimpleNamespace(offer=lambda *_: None), ENCODER)
    alarms = []
    for number, observation in enumerate(stream):
        before = recorder.present
        recorder.observe(observation._replace(number=number))
        if before and recorder.present != before:
            changes = [event for event in events.after(db) if event.type != "novel"]
            alarms.append((number, changes[-1].type == "return"))
    return alarms


def adwin(stream, delta):
    """It takes one number a frame: the distance from the features' mean since its last alarm."""
    detector, total, alarms = ADWIN(delta, clock=8), 0, []
    for number, observation in enumerate(stream):
        total = total + observation.features
        detector.update(1 - float(observation.features @ total) / float(total @ total) ** 0.5)
        if detector.drift_detected:
            detector, total = ADWIN(delta, clock=8), 0
            alarms.append((number, False))
    return alarms


def tally(detect, cases):
    """A case is a stream, and for each change the frames between which an alarm counts, and whether it is a return."""
    found = false = named = 0
    for stream, changes in cases:
        alarms = detect(stream)
        hits = [
            next((back == known for at, back in alarms if start <= at <= end), None) for start, end, known in changes
        ]
        found, named = found + sum(hit is not None for hit in hits), named + sum(map(bool, hits))
        false += len(alarms) - sum(hit is not None for hit in hits)
    return found, false, named


def row(name, cases):
    found, false, named = tally(ours, cases)
    peers = [tally(lambda stream, delta=delta: adwin(stream, delta), cases) for delta in ADWIN_DELTAS[:TRIES]]
    peer = max(peers, key=lambda result: result[0] - result[1], default=("", ""))
    frames, changes = (sum(len(case[part]) for case in cases) for part in (0, 1))
    return name, f"{frames:,}", changes, found, false, named, *peer[:2]


def seen(images):
    images = [np.clip(image, 0, 255).astype(np.uint8) for image in images]
    features = unit(ENCODER.encode(images).features)
    return [Observation(Frame(p, 0, "", 0), 0, f, cells_of(p), True) for p, f in zip(images, features, strict=True)]


def looped(clip, count):
    return list(itertools.islice(itertools.cycle(clip), count))


def pixels(clip, count):
    return (observation.frame.pixels.astype(np.float32) for observation in looped(clip, count))


def joined(parts, within, names=None):
    names, ends = names or range(len(parts)), np.cumsum([len(part) for part in parts])
    changes = [(end, end + within, names[n + 1] in names[: n + 1]) for n, end in enumerate(ends[:-1])]
    return [observation for part in parts for observation in part], changes


def noise(deviation):
    return RNG.normal(0, deviation, (128, 128, 3))


def infrared(image):
    return np.repeat(0.6 * image.mean(2, keepdims=True) + noise(3)[..., :1], 3, 2)


def disturbed(clip):
    flash = seen(image * 4 + 100 for image in pixels(clip, 3))
    darker, brighter = (seen(image * gain for image in pixels(clip, 120)) for gain in (0.5, 1.6))
    dark = looped(seen(image * 0.02 + 6 + noise(6) for image in pixels(clip, 40)), 200)
    return [*clip[:200], *flash, *clip[:100], *darker, *clip[:100], *brighter, *dark, *clip[:200]], []


def fade(one, other, count):
    pairs = zip(one, other, strict=True)
    return seen((1 - n / count) * first + n / count * second for n, (first, second) in enumerate(pairs))


def days_and_nights(clip, dusk):
    day, night = clip[:200], seen(map(infrared, pixels(clip, 200)))
    evening = fade(pixels(day, dusk), pixels(night, dusk), dusk)
    parts = [day, *([evening + night, evening[::-1] + day] * 20)][:40]
    return joined(parts, dusk + 120 if dusk else 60, ["day", "night"] * 20)


def video_rows(clips, orders):
    shuffles = [RNG.permutation(len(clips)).tolist() for _ in range(orders)]
    yield row(f"the clips in {orders} orders", [joined([clips[n] for n in order], 60) for order in shuffles])
    tours = [order + order[1::2] + order[::2] for order in shuffles[:3]]
    middles = [[clips[n][(start := RNG.integers(len(clips[n]) - 150)) : start + 150] for n in tour] for tour in tours]
    yield row(
        "random parts of them, coming back", [joined(*case) for case in zip(middles, [60] * 3, tours, strict=True)]
    )
    yield row("flash, exposure steps, dark noise", [disturbed(clip) for clip in clips])
    yield row("20 days and infrared nights", [days_and_nights(clip, 0) for clip in clips])
    yield row("the same with 400 frames of dusk", [days_and_nights(clip, 400) for clip in clips])
    pairs = itertools.pairwise(clips[n] for n in shuffles[0][:6])
    fades = [
        (one[:200] + fade(pixels(one, 3000), pixels(other, 3000), 3000), [(200, 3199, False)]) for one, other in pairs
    ]
    yield row("a cross-fade of 3,000 frames", fades)
    yield row("each clip looped", [(looped(clip, LOOP), []) for clip in clips])


def image_rows(folder):
    data = read_dataset(folder, 128, lambda *_: None)
    images, split = seen(data.train.images), "domain" if len(data.domains) > 1 else "class"
    count = len(data.domains) if split == "domain" else min(10, len(data.classes) // 2)
    runs = [
        [[images[n] for n in task.train] for task in split_into_tasks(data, split, count, seed)] for seed in range(3)
    ]
    yield row(f"{folder.name} by {split}, 3 orders", [joined(tasks, 150) for tasks in runs])
    halves = [*(task[:200] for task in runs[0]), *(task[200:400] for task in runs[0])]
    yield row(f"{folder.name}, coming back with other images", [joined(halves, 150, [*range(count)] * 2)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("sets", nargs="*", type=Path)
    parser.add_argument("--bundle", type=Path, help="an exported generation; by default, generation 0")
    parser.add_argument("--orders", type=int, default=20)
    parser.add_argument("--loop", type=int, default=50_000)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not options.bundle:
            hpq_edge("export", "--state", f"{scratch}/state", "--out", scratch)
        ENCODER, LOOP, TRIES = Encoder(options.bundle or Path(scratch)), options.loop, 0 if options.no_peer else None
    clips = [seen(frame.pixels for frame in file_frames(path, 128)) for path in sorted(options.videos.glob("*.mp4"))]
    header = ["stream", "frames", "changes", "found", "false", "shift or return right", "ADWIN found", "ADWIN false"]
    print_table(
        header, itertools.chain(video_rows(clips, options.orders) if clips else [], *map(image_rows, options.sets))
    )

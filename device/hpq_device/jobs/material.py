"""Turns the frames that `train` is given into a round's samples."""

import logging
import random
import time
from collections.abc import Iterable

from hpq_device.capture.motion import MotionDetector
from hpq_device.records import Frame
from hpq_edge.appearance import cells_of
from hpq_edge.errors import UserError
from hpq_edge.images import to_jpeg
from hpq_edge.job import MIN_SAMPLES, Sample

MAX_SAMPLES = 20_000
ENOUGH_SAMPLES = 200  # reading goes on past its deadline until there are this many
log = logging.getLogger(__name__)


def gather(frames: Iterable[Frame], deadline: float) -> list[Sample]:
    """An even sample of the images and of the frames in which something moved, in random order.

    The images make one scene, and each video another. Their numbers are negative until they are stored.
    Reading stops at the `deadline`, by `time.monotonic`.
    """
    motion = MotionDetector()
    rng = random.Random(0)
    scenes: dict[str, int] = {}
    samples: list[Sample] = []
    for count, frame in enumerate(frame for frame in frames if frame.is_photo or motion.moved(cells_of(frame.pixels))):
        if time.monotonic() > deadline and count >= ENOUGH_SAMPLES:
            log.info("The time for reading is used up, so the round trains on %s samples.", f"{len(samples):,}")
            break
        scene = scenes.setdefault("" if frame.is_photo else frame.source, -1 - len(scenes))
        # Reservoir sampling: past the limit, a frame replaces a sample or is left out.
        place = count if count < MAX_SAMPLES else rng.randrange(count + 1)
        if count == MAX_SAMPLES:
            log.info("A round takes %s samples at most, so they are drawn at random.", f"{MAX_SAMPLES:,}")
        if place < MAX_SAMPLES:
            video_time = None if frame.is_photo else frame.time
            samples[place : place + 1] = [
                Sample(image=to_jpeg(frame.pixels), scene=scene, time=frame.time, video_time=video_time)
            ]
    if len(samples) < MIN_SAMPLES:
        raise UserError(f"A round needs {MIN_SAMPLES} different pictures, and there are {len(samples)}; give it more.")
    rng.shuffle(samples)
    return samples

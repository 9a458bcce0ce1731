"""Gathers a round's samples: from the state folder, and from the frames that `train` is given."""

import contextlib
import logging
import random
import time
from collections.abc import Iterable, Iterator

from hpq_device.capture.motion import MotionDetector
from hpq_device.records import Frame
from hpq_device.store import archive, samples, thumbnails
from hpq_device.store.database import Connection
from hpq_edge.appearance import cells_of
from hpq_edge.errors import NotFoundError, UserError
from hpq_edge.images import to_jpeg
from hpq_edge.job import MIN_SAMPLES, Sample
from hpq_edge.settings import TrainingSettings

MAX_SAMPLES = 20_000
ENOUGH_SAMPLES = 200  # reading goes on past its deadline until there are this many
ARCHIVE_SCENE = 0  # no stored scene has this number
log = logging.getLogger(__name__)


def stored_samples(db: Connection, settings: TrainingSettings, *, pool: bool) -> Iterator[Sample]:
    """The replay buffer, with or without the pool, and some of the archive's thumbnails drawn at random.

    The refresh hands the whole archive to the new generation, so that has to learn all of it and not only the newest.
    """
    yield from samples.read(db, pool=pool)
    moments = thumbnails.all_ids(db)
    rng = random.Random(settings.seed + len(moments))
    for moment in sorted(rng.sample(moments, min(settings.thumbnails_wanted, len(moments)))):
        with contextlib.suppress(NotFoundError):  # it was evicted or deleted just now
            place = archive.find(db, moment)
            if image := thumbnails.get(db, moment):
                captured = int(place.block.details.milliseconds[place.run]) / 1000
                yield Sample(image=image, scene=ARCHIVE_SCENE, archived=True, stream=place.block.stream, time=captured)


def gather(frames: Iterable[Frame], deadline: float) -> list[Sample]:
    """An even sample of the images and of the frames in which something moved, in random order.

    The images make one scene, and each video another. Their numbers are negative until they are stored.
    Reading stops at the `deadline`, by `time.monotonic`.
    """
    motion = MotionDetector()
    rng = random.Random(0)
    scenes: dict[str, int] = {}
    gathered: list[Sample] = []
    for count, frame in enumerate(frame for frame in frames if frame.is_photo or motion.moved(cells_of(frame.pixels))):
        if time.monotonic() > deadline and count >= ENOUGH_SAMPLES:
            log.info("The time for reading is used up, so the round trains on %s samples.", f"{len(gathered):,}")
            break
        scene = scenes.setdefault("" if frame.is_photo else frame.source, -1 - len(scenes))
        # Reservoir sampling: past the limit, a frame replaces a sample or is left out.
        place = count if count < MAX_SAMPLES else rng.randrange(count + 1)
        if count == MAX_SAMPLES:
            log.info("A round takes %s samples at most, so they are drawn at random.", f"{MAX_SAMPLES:,}")
        if place < MAX_SAMPLES:
            video_time = None if frame.is_photo else frame.time
            gathered[place : place + 1] = [
                Sample(image=to_jpeg(frame.pixels), scene=scene, time=frame.time, video_time=video_time)
            ]
    if len(gathered) < MIN_SAMPLES:
        raise UserError(f"A round needs {MIN_SAMPLES} different pictures, and there are {len(gathered)}; give it more.")
    rng.shuffle(gathered)
    return gathered

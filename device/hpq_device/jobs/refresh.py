"""Derives stored moments' search entries again from their pictures, as the live generation sees them."""

import contextlib
import logging
import threading

from hpq_device.models.cache import Models
from hpq_device.store import refresh, refresh_progress, thumbnails
from hpq_device.store.database import Connection
from hpq_device.store.entries import Entry
from hpq_device.store.refresh import Step
from hpq_edge import codes, descriptors, perceptual_hash
from hpq_edge.errors import UserError
from hpq_edge.images import read_image
from hpq_edge.job import Progress

STAGE = "refreshing the archive"
IMAGES_AT_ONCE = 64
log = logging.getLogger(__name__)


class RefreshJob:
    """One step of the refresh, in the daemon's background."""

    def __init__(self, models: Models) -> None:
        self.has_failed = False
        self._models = models

    def run(self, progress: Progress, stop: threading.Event) -> None:
        self._step = refresh.next_step(self._models.state.db)
        self._derived = derive(self._models, self._step, progress)

    def finish(self, db: Connection, error: BaseException | None) -> None:
        if error:
            self.has_failed = True
            log.warning("The archive could not be refreshed (%s); the next generation or start tries again.", error)
        else:
            refresh.store(db, self._step, self._derived)


def derive(models: Models, step: Step, progress: Progress) -> dict[int, Entry]:
    """The new entries of a step's moments. One whose picture is gone or damaged gets none."""
    db, derived = models.state.db, {}
    manifest, describer = models.manifest(step.generation), models.describer(step.generation)
    for start in range(0, len(step.moments), IMAGES_AT_ONCE):
        progress(STAGE, refresh_progress.share_done(db, step.moments[start]))
        images = {}
        for moment in step.moments[start : start + IMAGES_AT_ONCE]:
            with contextlib.suppress(UserError):
                images[moment] = read_image(thumbnails.get(db, moment) or b"", manifest.size[0]).pixels
        if images:
            encoding = models.encode(list(images.values()), step.generation)
            packed_codes = codes.pack(encoding.code, manifest.codewords)
            vectors = describer.vectors(encoding.features, encoding.table)
            for (moment, pixels), code, vector in zip(images.items(), packed_codes, vectors, strict=True):
                descriptor = descriptors.pack(vector, perceptual_hash.spectrum(pixels), moment in step.photos)
                derived[moment] = Entry(step.generation, code.tobytes(), descriptor)
    return derived

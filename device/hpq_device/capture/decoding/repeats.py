"""Finds the frames of a video in which nothing moved, mostly without scaling them."""

import av
import numpy as np

from hpq_device.capture.decoding.scaling import Scaler
from hpq_device.capture.motion import THRESHOLD, MotionDetector
from hpq_edge.looks import CELLS, cells_of

GLANCE_SIDE = 3 * CELLS
GLANCE_THRESHOLD = THRESHOLD - 2
MOST_GLANCES = 30  # in a row; a change that falls between a glance's pixels is found then


class Repeats:
    """While the picture is still, a glance at nine pixels of each cell decides whether a frame needs a full look."""

    def __init__(self, scaler: Scaler) -> None:
        self.scaler = scaler
        self.calm = 0  # repeats in a row
        self._motion, self._glances = MotionDetector(), MotionDetector(GLANCE_THRESHOLD)

    def pixels_if_moved(self, picture: av.VideoFrame) -> np.ndarray | None:
        """The trimmed picture at the encoder's size, or None if it repeats the last that moved."""
        self.calm += 1
        if self.calm > 1:
            stirred = self._glances.moved(cells_of(self.scaler.sampled(picture, GLANCE_SIDE)))
            if not stirred and self.calm % MOST_GLANCES:
                return None
        if not self._motion.moved(cells_of(pixels := self.scaler.scaled(picture))):
            return None
        self.calm, self._glances = 0, MotionDetector(GLANCE_THRESHOLD)
        return pixels

"""Finds the frames of a video in which nothing moved, mostly without scaling them."""

import av
import numpy as np

from hpq_device.capture.decoding.scaling import Scaler
from hpq_device.capture.motion import THRESHOLD, MotionDetector
from hpq_edge.appearance import CELLS, cells_of

SAMPLE_SIDE = 3 * CELLS  # nine pixels of each cell
SAMPLE_THRESHOLD = THRESHOLD - 2  # so few pixels can understate a change
FULL_TEST_EVERY = 30  # frames; a change that falls between the sampled pixels is found then


class RepeatDetector:
    """A motion test in two steps. While the picture is still, a few of its pixels say whether to test all of them."""

    def __init__(self, scaler: Scaler) -> None:
        self.scaler = scaler
        self.repeats = 0  # in a row
        self._full_test = MotionDetector()
        self._sample_test = MotionDetector(SAMPLE_THRESHOLD)

    def pixels_if_moved(self, picture: av.VideoFrame) -> np.ndarray | None:
        """The trimmed picture at the encoder's size, or None if it repeats the last that moved."""
        self.repeats += 1
        if self.repeats > 1:  # just after a movement, more is likely
            may_have_moved = self._sample_test.moved(cells_of(self.scaler.sampled(picture, SAMPLE_SIDE)))
            if not may_have_moved and self.repeats % FULL_TEST_EVERY != 0:
                return None
        pixels = self.scaler.scaled(picture)
        if not self._full_test.moved(cells_of(pixels)):
            return None
        self.repeats = 0
        self._sample_test = MotionDetector(SAMPLE_THRESHOLD)
        return pixels

"""Tells a still picture from one in which something moved, far more cheaply than the encoder could."""

import numpy as np
from PIL import Image

from hpq_device.streams.frame import Frame

CELLS = 32  # each way; averaging over a cell removes sensor noise
THRESHOLD = 6  # grey levels in any one cell


class MotionFilter:
    def __init__(self) -> None:
        self._last: np.ndarray | None = None

    def moved(self, frame: Frame) -> bool:
        """Against the last frame that moved, so that slow change adds up. An image file always counts."""
        if frame.still:
            return True
        cells = np.asarray(Image.fromarray(frame.pixels).reduce(len(frame.pixels) // CELLS), np.int16)
        if self._last is not None and np.abs(cells - self._last).max() < THRESHOLD:
            return False
        self._last = cells
        return True

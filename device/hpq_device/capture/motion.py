"""Tells a still picture from one in which something moved, far more cheaply than the encoder could."""

import numpy as np

THRESHOLD = 6  # grey levels in any one cell


class MotionDetector:
    """Compares each frame's cells with those of the last frame that moved, so that slow change adds up."""

    def __init__(self, threshold: float = THRESHOLD) -> None:
        self.threshold = threshold
        self._last: np.ndarray | None = None

    def moved(self, cells: np.ndarray) -> bool:
        last = self._last
        if last is not None and last.shape == cells.shape and np.abs(cells - last).max() < self.threshold:
            return False
        self._last = cells
        return True

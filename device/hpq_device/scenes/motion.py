"""Tells a still picture from one in which something moved, far more cheaply than the encoder could."""

import functools

import numpy as np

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
        cells, pixels_a_cell = _cell_sums(frame.pixels)
        if self._last is not None and np.abs(cells - self._last).max() < THRESHOLD * pixels_a_cell:
            return False
        self._last = cells
        return True


def _cell_sums(pixels: np.ndarray) -> tuple[np.ndarray, int]:
    """Adding whole slices is several times quicker than NumPy's sum over a short axis."""
    step = len(pixels) // CELLS
    whole = len(pixels) // step * step
    rows = pixels[0:whole:step].astype(np.uint16)
    for offset in range(1, step):
        rows += pixels[offset:whole:step]
    columns = rows[:, :whole].reshape(-1, step * 3).astype(np.float32)
    return columns @ _channel_adder(step), step * step


@functools.cache
def _channel_adder(step: int) -> np.ndarray:
    return np.tile(np.eye(3, dtype=np.float32), (step, 1))

"""One picture from a stream."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Wanted = Callable[[int, float], bool]  # by a frame's position and time, before any work is spent on it


def every_frame(position: int, time: float) -> bool:
    return True


class Frame(NamedTuple):
    pixels: np.ndarray  # uint8 RGB, at the encoder's size
    time: float
    source: str
    position: int  # within its file or connection
    still: bool = False  # an image file, not part of a video
    repeat: bool = False  # nothing moved, so these are an earlier frame's pixels
    marks: tuple[bytes, ...] = ()  # of its file, by which a restart knows what is already stored
    last: bool = False  # of its file

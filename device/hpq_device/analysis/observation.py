"""What the detectors are told of each frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpq_device.records import Frame


class Observation(NamedTuple):
    """A frame, with what the pipeline has worked out about it."""

    frame: Frame
    number: int  # within its stream
    features: np.ndarray  # the backbone's, as a unit vector
    cells: np.ndarray  # the picture's coarse mean colours
    moved: bool


def features_of(observations: Sequence[Observation]) -> np.ndarray:
    return np.array([observation.features for observation in observations])


def cells_of_all(observations: Sequence[Observation]) -> np.ndarray:
    return np.array([observation.cells for observation in observations])

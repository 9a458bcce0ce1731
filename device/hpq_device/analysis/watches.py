"""Tells when a stream starts or stops looking like a watch's examples.

A frame's distance from a watch is one minus its best cosine to an example. It matches within the watch's radius.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from hpq_device.analysis.observation import Observation, features_of

# Examples that differ more among themselves get a wider radius, within these bounds.
MIN_RADIUS, MAX_RADIUS, RADIUS_BY_SPREAD = 0.12, 0.35, 1.25
RELEASE = 1.25  # a match ends at this multiple of the radius, so that a frame on the edge does not flicker
LASTING_FRAMES = 3  # of video, which must agree before a watch switches


class Switch(NamedTuple):
    """A watch started or stopped matching."""

    watch: str
    matches: bool
    frame: int  # the first that showed it
    time: float  # of the frame that confirmed it


class WatchDetector:
    """One stream's watches, each given by the unit features of its examples."""

    def __init__(self, examples: dict[str, np.ndarray], matching: set[str]) -> None:
        self._examples = examples
        self._radii = {name: _radius(features) for name, features in examples.items()}
        self._matching = set(matching)
        self._disagreeing = Counter[str]()  # the frames in a row that speak against a watch's state

    def observe(self, observations: list[Observation]) -> list[Switch]:
        if not self._examples:
            return []
        features, switches = features_of(observations), []
        for name, examples in self._examples.items():
            distances = (1 - (features @ examples.T).max(1)) / self._radii[name]
            for observation, distance in zip(observations, distances.tolist(), strict=True):
                disagrees = distance > RELEASE if name in self._matching else distance < 1
                self._disagreeing[name] = self._disagreeing[name] + 1 if disagrees else 0
                if self._disagreeing[name] >= (1 if observation.frame.is_photo else LASTING_FRAMES):
                    self._matching ^= {name}
                    first = observation.number - self._disagreeing.pop(name) + 1
                    switches.append(Switch(name, name in self._matching, first, observation.frame.time))
        return switches


def _radius(examples: np.ndarray) -> float:
    if len(examples) == 1:
        return MIN_RADIUS
    cosines = examples @ examples.T
    np.fill_diagonal(cosines, -1)
    return float(np.clip(RADIUS_BY_SPREAD * np.median(1 - cosines.max(1)), MIN_RADIUS, MAX_RADIUS))

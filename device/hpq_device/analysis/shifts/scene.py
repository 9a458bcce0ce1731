"""A scene as the detector remembers it: a few landmark frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpq_device.analysis.observation import Observation, cells_of_all, features_of
from hpq_edge import appearance

FOUNDING_FRAMES = 300  # only a video scene's first frames become landmarks: later ones would follow a slow change
LANDMARK_STRIDE = 12  # every so many of those is considered
SAME_LANDMARK_COSINE = 0.95  # a frame this near to a landmark adds nothing
SHUFFLED_LANDMARKS = 160  # of a scene of unrelated images, which needs enough for a two-sample test
MOST_LAYOUTS = 32  # more than a video scene has; shuffled images have no use for them
SAME_LAYOUT_COSINE = 0.35  # above it, two frames are taken for one camera's view
MAX_DISTANCE = 0.48  # one minus a cosine between features; past it, a frame is new to even the most restless scene
DAY_TO_NIGHT = 2.2  # the least ratio of daylight between two scenes; dusk and exposure steps stay below it


class Descriptors(NamedTuple):
    """What frames are compared by, with a row for each frame. See `hpq_edge.appearance` for the last three."""

    features: np.ndarray
    layouts: np.ndarray
    detail: np.ndarray
    daylight: np.ndarray

    @classmethod
    def of(cls, observations: Sequence[Observation]) -> "Descriptors":
        return cls.from_arrays(features_of(observations), cells_of_all(observations))

    @classmethod
    def from_arrays(cls, features: np.ndarray, cells: np.ndarray) -> "Descriptors":
        return cls(features, appearance.layout(cells), appearance.detail(cells), appearance.daylight(cells))


def is_day_and_night(one: np.ndarray, other: np.ndarray | np.floating) -> np.ndarray:
    """Whether one daylight value is a day's and the other a night's."""
    low, high = np.minimum(one, other), np.maximum(one, other)
    return (low < 1) & (high > 1) & (high > DAY_TO_NIGHT * low)


class Scene:
    """A scene's landmarks. Its length is their number."""

    def __init__(self, landmarks: Descriptors | None = None) -> None:
        """With no landmarks, it takes some from the first frames that it absorbs."""
        nothing = np.empty(0, np.float32)
        self.landmarks = Descriptors(nothing, nothing, nothing, nothing)
        self.daylight = np.float32(0)
        self._is_roaming = False  # its landmarks share no layout: the camera moves, or much passes close before it
        self._frames_absorbed = 0
        if landmarks:
            self._frames_absorbed = FOUNDING_FRAMES
            self._add(landmarks)

    def __len__(self) -> int:
        return len(self.landmarks.features)

    def foreign(self, frames: Descriptors, max_distance: float) -> np.ndarray:
        """For each frame: is it neither this view, whatever passes through, nor that near to a landmark's features?"""
        landmarks = self.landmarks
        # A fade keeps the old layout to the end, so a frame with under half of the detail counts for less.
        clearness = np.minimum(1, 2 * frames.detail[:, None] / landmarks.detail[: len(landmarks.layouts)])
        same_view = (frames.layouts @ landmarks.layouts.T * clearness).max(1) > SAME_LAYOUT_COSINE
        allowed = MAX_DISTANCE if self._is_roaming else max_distance
        familiar = (frames.features @ landmarks.features.T).max(1) > 1 - allowed
        return ~(same_view | familiar) | is_day_and_night(frames.daylight, self.daylight)

    def absorb(self, observations: Sequence[Observation], is_shuffled: bool) -> list[Observation]:
        """Takes frames that are known to belong here, and returns those that became landmarks."""
        chosen = []
        if is_shuffled:
            chosen = list(observations[: max(0, SHUFFLED_LANDMARKS - len(self))])
            if chosen:
                self._add(Descriptors.of(chosen))
        elif self._frames_absorbed < FOUNDING_FRAMES:
            for candidate in observations[-self._frames_absorbed % LANDMARK_STRIDE :: LANDMARK_STRIDE]:
                if not len(self) or (self.landmarks.features @ candidate.features).max() < SAME_LANDMARK_COSINE:
                    self._add(Descriptors.of([candidate]))
                    chosen.append(candidate)
        self._frames_absorbed += len(observations)
        return chosen

    def _add(self, landmarks: Descriptors) -> None:
        if len(self):
            landmarks = Descriptors(*map(np.concatenate, zip(self.landmarks, landmarks, strict=True)))
        layouts = landmarks.layouts[:MOST_LAYOUTS].copy()
        self.landmarks = landmarks._replace(layouts=layouts)
        self.daylight = np.median(landmarks.daylight)
        agreement = (layouts @ layouts.T)[np.triu_indices(len(layouts), 1)]
        self._is_roaming = bool(len(agreement) and np.median(agreement) < SAME_LAYOUT_COSINE)

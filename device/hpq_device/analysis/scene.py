"""A scene as the detector remembers it: a few landmark frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpq_device.capture.frame import Frame
from hpq_edge import looks

FOUNDING_FRAMES = 300
MOST_LAYOUTS = 32  # shuffled images have no use for them
LANDMARK_LIKENESS = 0.95
SHUFFLED_LANDMARKS = 160
LANDMARK_STRIDE = 12
SAME_VIEW = 0.35  # cosine between layouts
MAX_NOVELTY = 0.48  # one minus a cosine between features; past it, a frame is new to even the most restless scene
RELIT = 2.2  # ratio between the daylight of a day and of a night


class Sighting(NamedTuple):
    frame: Frame
    number: int
    features: np.ndarray  # a unit vector
    cells: np.ndarray
    moved: bool


class Views(NamedTuple):
    """Some frames, a row for each."""

    features: np.ndarray
    layouts: np.ndarray
    detail: np.ndarray
    daylight: np.ndarray

    @classmethod
    def of(cls, sightings: Sequence[Sighting]) -> "Views":
        cells = np.array([sighting.cells for sighting in sightings])
        return cls(features_of(sightings), looks.layout(cells), looks.detail(cells), looks.daylight(cells))


def features_of(sightings: Sequence[Sighting]) -> np.ndarray:
    return np.array([sighting.features for sighting in sightings])


def relit(one: np.ndarray, other: np.ndarray | np.floating) -> np.ndarray:
    """Whether one is a day's and the other a night's. The ratio keeps dusk and exposure steps from counting."""
    low, high = np.minimum(one, other), np.maximum(one, other)
    return (low < 1) & (high > 1) & (high > RELIT * low)


class Scene:
    def __init__(self, number: int, landmarks: Sequence[Sighting]) -> None:
        self.number = number
        self.landmarks = Views(*[np.empty(0, np.float32)] * len(Views._fields))
        self.daylight = np.float32(0)
        self._roaming = False  # its landmarks share no layout: the camera moves, or much passes close before it
        self._seen = FOUNDING_FRAMES if landmarks else 0
        if landmarks:
            self._add(landmarks)

    def __len__(self) -> int:
        return len(self.landmarks.features)

    def foreign(self, views: Views, novelty: float) -> np.ndarray:
        """For each frame: is it neither this view, whatever passes through, nor within `novelty` of a landmark?"""
        own = self.landmarks
        faded = np.minimum(1, 2 * views.detail[:, None] / own.detail[: len(own.layouts)])
        same_view = (views.layouts @ own.layouts.T * faded).max(1) > SAME_VIEW
        familiar = (views.features @ own.features.T).max(1) > 1 - (MAX_NOVELTY if self._roaming else novelty)
        return ~(same_view | familiar) | relit(views.daylight, self.daylight)

    def absorb(self, sightings: Sequence[Sighting], shuffled: bool) -> list[Sighting]:
        """Returns those that became landmarks. Only the first frames can: later ones would follow a slow change."""
        chosen = []
        if shuffled:
            if chosen := list(sightings[: max(0, SHUFFLED_LANDMARKS - len(self))]):
                self._add(chosen)
        elif self._seen < FOUNDING_FRAMES:
            for sighting in sightings[-self._seen % LANDMARK_STRIDE :: LANDMARK_STRIDE]:
                if not len(self) or (self.landmarks.features @ sighting.features).max() < LANDMARK_LIKENESS:
                    self._add([sighting])
                    chosen.append(sighting)
        self._seen += len(sightings)
        return chosen

    def _add(self, landmarks: Sequence[Sighting]) -> None:
        views = Views.of(landmarks)
        if len(self):
            views = Views(*map(np.concatenate, zip(self.landmarks, views, strict=True)))
        layouts = views.layouts[:MOST_LAYOUTS].copy()
        self.landmarks = views._replace(layouts=layouts)
        self.daylight = np.median(views.daylight)
        agreement = (layouts @ layouts.T)[np.triu_indices(len(layouts), 1)]
        self._roaming = bool(len(agreement) and np.median(agreement) < SAME_VIEW)

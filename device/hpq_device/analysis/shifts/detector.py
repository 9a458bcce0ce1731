"""Follows one stream from scene to scene.

A shift shows only some frames after its onset. So the newest frames wait in a window, and are settled once it is
known which scene they belong to.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from hpq_device.analysis.observation import Observation, cells_of_all, features_of
from hpq_device.analysis.shifts import shuffled, video
from hpq_device.analysis.shifts.scene import SAME_LAYOUT_COSINE, Descriptors, Scene
from hpq_edge import appearance

CHECK_EVERY = 8  # frames of video
GLANCE_STEP = 3  # the whole window is judged only if one in so many of its newest frames is foreign
CLEARLY_SAME_LAYOUT_COSINE = 2 * SAME_LAYOUT_COSINE
CALM_FRAMES = video.LONGEST_WINDOW + 2 * CHECK_EVERY  # by then, all that led up to a still picture has been judged
PHOTO_LEVELS = (40, 235)  # a flat photograph between these grey levels shows water or a field, and is not blank


class Entered(NamedTuple):
    """The stream is in another scene from this frame on."""

    kind: Literal["first", "shift", "return"]
    scene: Scene
    first: Observation


class Settled(NamedTuple):
    """These frames belong to the present scene."""

    observations: list[Observation]
    earlier_landmarks: np.ndarray  # the features of those that the scene had before
    new_landmarks: list[Observation]


Finding = Entered | Settled


class ShiftDetector:
    """Takes a stream's observations in order, and returns what follows from each."""

    def __init__(self, present: Scene | None, earlier_scenes: Callable[[], list[Scene]]) -> None:
        """`earlier_scenes` gives those that the stream can return to. It is called only at a shift."""
        self.present = present
        self._earlier_scenes = earlier_scenes
        self._arrivals: list[Observation] = []  # since the last check
        self._window: list[Observation] = []
        self._calm_frames = 0
        self._is_first_window = True
        self._is_shuffled = False

    def observe(self, observation: Observation) -> list[Finding]:
        findings: list[Finding] = []
        if self.present is None:
            self.present = Scene()
            findings.append(Entered("first", self.present, observation))
        self._calm_frames = 0 if observation.moved else self._calm_frames + 1
        if self._calm_frames <= CALM_FRAMES:
            self._arrivals.append(observation)
        is_due = len(self._arrivals) >= (shuffled.CHECK_EVERY if self._is_shuffled else CHECK_EVERY)
        if is_due and self._take_arrivals():
            findings += self._check(self.present)
        return findings

    def settle_all(self) -> list[Finding]:
        """At the stream's end, gives all that waits to the present scene."""
        self._take_arrivals()
        return self._settle(len(self._window))

    def unsettled(self) -> list[Observation]:
        return self._window + _without_blanks(self._arrivals)

    def revise(self, present: Scene | None, unsettled: list[Observation]) -> None:
        """Replaces what it holds, after a deletion or with another backbone's features."""
        self.present = present
        self._window = unsettled if present is not None else []
        self._arrivals = []
        self._calm_frames = min(self._calm_frames, CALM_FRAMES if present else 0)

    def _take_arrivals(self) -> bool:
        arrivals = _without_blanks(self._arrivals)
        self._arrivals = []
        self._window += arrivals
        return bool(arrivals)

    def _check(self, scene: Scene) -> list[Finding]:
        self._is_shuffled = _is_shuffled(self._window)
        onset, kept = None, video.WINDOW
        if not len(scene):
            kept = 0
        elif self._is_shuffled:
            onset = shuffled.find_onset(scene.landmarks.features, features_of(self._window))
            kept = shuffled.WINDOW
        elif video.any_foreign(scene, self._window[-CHECK_EVERY::GLANCE_STEP]):
            onset = video.find_onset(scene, Descriptors.of(self._window), self._is_first_window)
            kept = video.LONGEST_WINDOW
        if onset is None:
            return self._settle(len(self._window) - kept)
        findings = self._settle(onset)
        known = self._recognise()
        self.present = Scene() if known is None else known
        findings.append(Entered("shift" if known is None else "return", self.present, self._window[0]))
        return findings + self.settle_all()

    def _recognise(self) -> Scene | None:
        """The earlier scene that the window fits best, if it fits any."""
        self._is_shuffled = _is_shuffled(self._window)
        frames = Descriptors.of(self._window)

        def misfit(scene: Scene) -> float:
            if self._is_shuffled:
                return shuffled.misfit(scene.landmarks.features, frames.features)
            return video.misfit(scene, frames)

        others = [scene for scene in self._earlier_scenes() if len(scene) and scene is not self.present]
        best = min(others, key=misfit, default=None)
        return best if best is not None and misfit(best) < 1 else None

    def _settle(self, count: int) -> list[Finding]:
        if count <= 0 or self.present is None:
            return []
        settled = self._window[:count]
        self._window = self._window[count:]
        self._is_first_window = False
        earlier_landmarks = self.present.landmarks.features
        return [Settled(settled, earlier_landmarks, self.present.absorb(settled, self._is_shuffled))]


def _without_blanks(observations: list[Observation]) -> list[Observation]:
    """Blank frames say nothing of any scene, and are nothing to learn from."""
    if not observations:
        return []
    blanks = appearance.blank(cells_of_all(observations))
    return [
        each
        for each, is_blank in zip(observations, blanks, strict=True)
        if not is_blank or (each.frame.is_photo and PHOTO_LEVELS[0] < each.cells.mean() < PHOTO_LEVELS[1])
    ]


def _is_shuffled(window: list[Observation]) -> bool:
    if not shuffled.is_shuffled([observation.features for observation in window]):
        return False
    # A fixed camera's frames are independent too when they are minutes apart, but they clearly share a layout.
    layouts = appearance.layout(cells_of_all(window[-4:]))
    return bool(np.einsum("nd,nd->n", layouts[1:], layouts[:-1]).min() < CLEARLY_SAME_LAYOUT_COSINE)

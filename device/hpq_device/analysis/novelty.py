"""Tells when a moment is unlike anything in its scene."""

from collections import deque

import numpy as np

from hpq_device.analysis.observation import Observation, features_of

MEMORY_SIZE = 384  # distinct frames of the scene
DISTINCT_DISTANCE = 0.05  # a frame nearer than this to a remembered one adds nothing to the memory
MIN_NOVELTY = 0.2  # no frame nearer than this is novel
LASTING_FRAMES = 4  # a video must stay novel for this long, so that one damaged frame is no event
ABOVE_USUAL = 1.15  # times the highest novelty of late, since a busy scene is a little new all the time
USUAL_FRAMES = 150  # what "of late" means
APPROACH_FRAMES = 8  # left out of that, since something that comes in slowly would raise the bar for itself
QUIET_FRAMES = 50  # after an event, so that one visitor gives one
WARM_UP_FRAMES = 150  # a new scene gives no event in these
KNOWN_WARM_UP_FRAMES = 50  # nor a known one in these, during which the usual novelty is measured
KNOWN_PICTURES = 16  # a scene with this many stored pictures counts as known


class NoveltyDetector:
    """One scene's memory of distinct frames. A frame's novelty is one minus its best cosine to them."""

    def __init__(self, known_features: np.ndarray, first_frame: int) -> None:
        """`known_features` are those of the scene's stored pictures."""
        self._memory = np.zeros((MEMORY_SIZE, known_features.shape[1]), np.float32)
        self._remembered = 0
        self._usual: deque[tuple[int, float]] = deque(maxlen=USUAL_FRAMES)  # frame numbers, with their novelty
        self._pending: deque[tuple[Observation, float]] = deque()  # not yet remembered, or a visitor would hide itself
        self._quiet_until = 0
        is_known = len(known_features) >= KNOWN_PICTURES
        self._ready_at = first_frame + (KNOWN_WARM_UP_FRAMES if is_known else WARM_UP_FRAMES)
        for features in known_features:
            self._remember(features)

    def observe(self, observations: list[Observation]) -> list[Observation]:
        """Returns the first frame of each novel moment."""
        # Still frames count only while something new is pending: it may have arrived and then stood still.
        has_arrived = any(novelty > MIN_NOVELTY for _, novelty in self._pending)
        judged = [observation for observation in observations if observation.moved or has_arrived]
        if not judged:
            return []
        novel = []
        for observation, novelty in zip(judged, self._novelties(features_of(judged)).tolist(), strict=True):
            self._pending.append((observation, novelty))
            if len(self._pending) >= (1 if observation.frame.is_photo else LASTING_FRAMES):
                novel += self._judge_oldest()
        return novel

    def _judge_oldest(self) -> list[Observation]:
        lasting = min(novelty for _, novelty in self._pending)
        first, first_novelty = self._pending.popleft()
        may_alert = first.number >= max(self._ready_at, self._quiet_until)
        is_novel = may_alert and lasting > MIN_NOVELTY and lasting > ABOVE_USUAL * self._highest_lately(first.number)
        if is_novel:
            self._quiet_until = first.number + (0 if first.frame.is_photo else QUIET_FRAMES)
        if first.number >= max(self._ready_at - KNOWN_WARM_UP_FRAMES, self._quiet_until):
            self._usual.append((first.number, 0 if is_novel else lasting))
        if first_novelty > DISTINCT_DISTANCE:
            self._remember(first.features)
        return [first] if is_novel else []

    def _novelties(self, features: np.ndarray) -> np.ndarray:
        return 1 - (features @ self._memory[: max(1, self._remembered)].T).max(1)

    def _highest_lately(self, now: int) -> float:
        lately = (novelty for number, novelty in self._usual if APPROACH_FRAMES < now - number < USUAL_FRAMES)
        return max(lately, default=0)

    def _remember(self, features: np.ndarray) -> None:
        if self._novelties(features[None])[0] > DISTINCT_DISTANCE:
            self._memory[self._remembered % MEMORY_SIZE] = features
            self._remembered += 1

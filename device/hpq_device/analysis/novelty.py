"""Tells when a moment is unlike anything in its scene."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from hpq_device.analysis.scene import Sighting, features_of

REMEMBERED = 384
DISTINCT = 0.05
WARM_UP_FRAMES = 150
MIN_NOVELTY = 0.2
ABOVE_USUAL = 1.15  # times the highest novelty of late, since a busy scene is a little new all the time
USUAL_FRAMES = 150
LASTING_FRAMES = 4
QUIET_FRAMES = 50


class Novelty:
    """One scene's distinct looks. A frame's novelty is one minus its best cosine to them."""

    def __init__(self, known: np.ndarray, first_frame: int) -> None:
        """`known` are the features of its stored pictures. With enough of them, it warms up sooner."""
        self._looks = np.zeros((REMEMBERED, known.shape[1]), np.float32)
        self._count, self._quiet_until = 0, 0
        self._usual: deque[tuple[int, float]] = deque(maxlen=USUAL_FRAMES)
        self._recent: deque[tuple[Sighting, float]] = deque()  # not yet among the looks, or a visitor would hide itself
        for features in known:
            self._remember(features)
        self._ready_at = first_frame + WARM_UP_FRAMES // (3 if len(known) >= 16 else 1)

    def novel(self, sightings: list[Sighting]) -> Iterator[Sighting]:
        """The first frame of each novel moment."""
        if not (judged := [sighting for sighting in sightings if sighting.moved or self._recent_is_new()]):
            return
        novelties = self._novelties(features_of(judged))
        for sighting, novelty in zip(judged, novelties.tolist(), strict=True):
            self._recent.append((sighting, novelty))
            if len(self._recent) < (1 if sighting.frame.still else LASTING_FRAMES):
                continue
            lasting, (first, own) = min(novelty for _, novelty in self._recent), self._recent.popleft()
            alert = first.number >= max(self._ready_at, self._quiet_until)
            if alert and lasting > MIN_NOVELTY and lasting > ABOVE_USUAL * self._highest_lately(first.number):
                self._quiet_until, lasting = first.number + (0 if first.frame.still else QUIET_FRAMES), 0
                yield first
            if first.number >= max(self._ready_at - WARM_UP_FRAMES // 3, self._quiet_until):
                self._usual.append((first.number, lasting))
            if own > DISTINCT:
                self._remember(first.features)

    def _novelties(self, features: np.ndarray) -> np.ndarray:
        return 1 - (features @ self._looks[: max(1, self._count)].T).max(1)

    def _highest_lately(self, now: int) -> float:
        """The last few frames are left out, since something that comes in slowly would raise the bar for itself."""
        return max((novelty for number, novelty in self._usual if 8 < now - number < USUAL_FRAMES), default=0)

    def _recent_is_new(self) -> bool:
        """Something that arrives and then stays still must count as lasting."""
        return any(novelty > MIN_NOVELTY for _, novelty in self._recent)

    def _remember(self, features: np.ndarray) -> None:
        if self._novelties(features[None])[0] > DISTINCT:
            self._looks[self._count % REMEMBERED] = features
            self._count += 1

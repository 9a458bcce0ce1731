"""Decides from unit features alone whether the newest frames still belong to a scene.

Video frames are strongly correlated, so they are judged by how far they stay from the scene's landmarks.
Shuffled images are each far from every landmark, but independent, so their mean is tested instead.
"""

import numpy as np

LANDMARKS = 48
LANDMARK_NOVELTY = 0.08
VIDEO_WINDOW = 40
SHUFFLED_WINDOW = 120
NOVELTY = 0.5
NOVELTY_AFTER_CUT = 0.33
MEAN_SURPRISE = 1.9
MIN_SHUFFLED = 40


class Scene:
    def __init__(self, number: int, landmarks: np.ndarray) -> None:
        self.number, self.landmarks = number, landmarks
        self.total, self.count = landmarks.sum(0, dtype=np.float64), len(landmarks)
        self._rng = np.random.default_rng(number)

    def novelty(self, features: np.ndarray) -> np.ndarray:
        return 1 - (features @ self.landmarks.T).max(1, initial=0)

    def surprise(self, features: np.ndarray) -> float:
        """The squared distance between the means, over what sampling alone would give."""
        mean = features.mean(0)
        expected = (1 - mean @ mean) * (1 / len(features) + 1 / self.count)
        return float(np.square(mean - self.total / self.count).sum() / max(expected, 1e-9))

    def absorb(self, features: np.ndarray) -> dict[int, int]:
        """Returns, for each landmark's slot that changed, the row that took it."""
        self.total, self.count = self.total + features.sum(0), self.count + len(features)
        taken = {}
        for row in np.flatnonzero(self.novelty(features) > LANDMARK_NOVELTY).tolist():
            if len(self.landmarks) < LANDMARKS:
                if self.novelty(features[row, None])[0] > LANDMARK_NOVELTY:
                    taken[len(self.landmarks)] = row
                    self.landmarks = np.vstack([self.landmarks, features[row]])
            elif (slot := int(self._rng.integers(self.count))) < LANDMARKS:
                taken[slot], self.landmarks[slot] = row, features[row]
        return taken


def shuffled(features: np.ndarray) -> bool:
    """True if neighbours in time are no more alike than any two of the frames."""
    mean = features.mean(0)
    spread = 1 - mean @ mean
    return bool(spread > 0.4 and np.median(1 - (features[1:] * features[:-1]).sum(1)) > 0.9 * spread)


def find_onset(scene: Scene, window: np.ndarray, independent: bool) -> int | None:
    """Where in the window the scene ended, if it did."""
    if independent:
        lengths = range(MIN_SHUFFLED, len(window) + 1, 8) if scene.count >= MIN_SHUFFLED else ()
        surprise, length = max(((scene.surprise(window[-length:]), length) for length in lengths), default=(0, 0))
        return len(window) - length if surprise > MEAN_SURPRISE else None
    if scene.novelty(window[-8:]).max() < NOVELTY_AFTER_CUT:  # the usual case, at a fifth of the cost
        return None
    novelty = scene.novelty(window)
    lasting = np.quantile(novelty[-VIDEO_WINDOW:], 0.15)
    if len(window) < VIDEO_WINDOW or lasting < NOVELTY_AFTER_CUT:
        return None
    onset = int(np.argmin(np.cumsum(np.append(0, novelty - 0.75 * lasting))))
    steps = 1 - (window[1:] * window[:-1]).sum(1)
    cut = onset > 0 and steps[onset - 1] > NOVELTY_AFTER_CUT
    return onset if cut or lasting > NOVELTY else None


def recognise(scenes: list[Scene], features: np.ndarray) -> Scene | None:
    if shuffled(features):
        misfits = [scene.surprise(features) / (0.75 * MEAN_SURPRISE) for scene in scenes]
    else:
        misfits = [float(np.quantile(scene.novelty(features), 0.25)) / NOVELTY_AFTER_CUT for scene in scenes]
    return scenes[int(np.argmin(misfits))] if misfits and min(misfits) < 1 else None

"""Shifts in video, whose frames are strongly correlated: a scene has ended when they stay foreign to it."""

import numpy as np

from hpq_device.analysis.scene import MAX_NOVELTY, SAME_VIEW, Scene, Sighting, Views, features_of, relit
from hpq_edge import looks

WINDOW = 48
NOVELTY = 0.25
AFTER_CUT = 40
GRADUAL = 72  # with no cut it takes more, or a passing crowd would count
LONGEST_WINDOW = GRADUAL + 24
LASTING = 0.92


def find_onset(scene: Scene, window: Views, unrelated_start: bool) -> int | None:
    """`unrelated_start` says that nothing is known of the frame before the window."""
    if len(window.features) < AFTER_CUT:
        return None
    steps = _steps(window.features)
    jumps = (_steps(window.layouts) > 1 - SAME_VIEW) & (steps > NOVELTY)
    cuts = np.append(unrelated_start, jumps | relit(window.daylight[1:], window.daylight[:-1]))
    foreign = scene.foreign(window, _novelty(steps))
    after_cut = _lasting_from(foreign, cuts, AFTER_CUT)
    if after_cut is not None:
        return after_cut
    return _lasting_from(foreign, np.ones_like(cuts), GRADUAL)


def in_doubt(scene: Scene, newest: list[Sighting]) -> bool:
    """Rarely true, and only then does the whole window need a look."""
    own = scene.landmarks
    if (features_of(newest) @ own.features.T).max(1).min() > 1 - NOVELTY:  # the usual case, at a third of the cost
        return bool(relit(looks.daylight(newest[-1].cells[None]), scene.daylight)[0])
    return bool(scene.foreign(Views.of(newest), NOVELTY).any())


def misfit(scene: Scene, views: Views) -> float:
    """Under 1 if the frames belong to the scene."""
    closeness = float((views.features @ scene.landmarks.features.T).max(1).mean())
    return 2 * float(scene.foreign(views, _novelty(_steps(views.features))).mean()) - closeness / 10


def _steps(rows: np.ndarray) -> np.ndarray:
    return 1 - np.einsum("nd,nd->n", rows[1:], rows[:-1])


def _novelty(steps: np.ndarray) -> float:
    """A restless picture may stray further from the landmarks."""
    return min(NOVELTY + float(np.median(steps[-AFTER_CUT:])), MAX_NOVELTY)


def _lasting_from(foreign: np.ndarray, possible: np.ndarray, length: int) -> int | None:
    lead = np.where(possible, np.cumsum((foreign - 0.5)[::-1])[::-1], -np.inf)
    onset = int(lead.argmax())
    lasts = possible[onset] and len(foreign) - onset >= length and foreign[onset:].mean() >= LASTING
    return onset if lasts else None

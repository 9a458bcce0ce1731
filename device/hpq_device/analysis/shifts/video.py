"""Shifts in video, whose frames are strongly correlated: a scene has ended when they stay foreign to it."""

import numpy as np

from hpq_device.analysis.observation import Observation, features_of
from hpq_device.analysis.shifts.scene import MAX_DISTANCE, SAME_LAYOUT_COSINE, Descriptors, Scene, is_day_and_night
from hpq_edge import appearance

FOREIGN_DISTANCE = 0.25  # one minus the cosine to the nearest landmark, past which a calm picture is foreign
FRAMES_AFTER_CUT = 40  # so many foreign frames after a cut are a shift
FRAMES_WITHOUT_CUT = 72  # with no cut it takes more, or a passing crowd would count
FOREIGN_SHARE = 0.92  # of those frames; a few may look familiar by chance
WINDOW = 48  # frames that stay unsettled while all looks familiar
LONGEST_WINDOW = FRAMES_WITHOUT_CUT + 24  # and while some look foreign


def find_onset(scene: Scene, window: Descriptors, may_start_with_cut: bool) -> int | None:
    """Where in the window the scene ended, if it has. Nothing is known of the frame before a stream's first window."""
    if len(window.features) < FRAMES_AFTER_CUT:
        return None
    steps = _steps(window.features)
    jumps = (_steps(window.layouts) > 1 - SAME_LAYOUT_COSINE) & (steps > FOREIGN_DISTANCE)
    cuts = np.append(may_start_with_cut, jumps | is_day_and_night(window.daylight[1:], window.daylight[:-1]))
    foreign = scene.foreign(window, _allowed_distance(steps))
    after_cut = _start_of_foreign_end(foreign, cuts, FRAMES_AFTER_CUT)
    if after_cut is not None:
        return after_cut
    return _start_of_foreign_end(foreign, np.ones_like(cuts), FRAMES_WITHOUT_CUT)


def any_foreign(scene: Scene, newest: list[Observation]) -> bool:
    """A cheap test that is rarely true. Only then does the whole window need a look."""
    all_familiar = (features_of(newest) @ scene.landmarks.features.T).max(1).min() > 1 - FOREIGN_DISTANCE
    if all_familiar:
        return bool(is_day_and_night(appearance.daylight(newest[-1].cells[None]), scene.daylight)[0])
    return bool(scene.foreign(Descriptors.of(newest), FOREIGN_DISTANCE).any())


def misfit(scene: Scene, frames: Descriptors) -> float:
    """Under 1 if the frames belong to the scene, which is when about half of them or more are familiar to it."""
    foreign_share = float(scene.foreign(frames, _allowed_distance(_steps(frames.features))).mean())
    closeness = float((frames.features @ scene.landmarks.features.T).max(1).mean())
    return 2 * foreign_share - closeness / 10  # the closeness only decides between scenes that fit equally


def _steps(vectors: np.ndarray) -> np.ndarray:
    """The cosine distance from each unit vector to the next."""
    return 1 - np.einsum("nd,nd->n", vectors[1:], vectors[:-1])


def _allowed_distance(steps: np.ndarray) -> float:
    """A restless picture may stray further from the landmarks."""
    return min(FOREIGN_DISTANCE + float(np.median(steps[-FRAMES_AFTER_CUT:])), MAX_DISTANCE)


def _start_of_foreign_end(foreign: np.ndarray, may_start: np.ndarray, min_frames: int) -> int | None:
    """The start from which foreign frames most outnumber familiar ones, if enough follow and nearly all are foreign."""
    lead = np.cumsum((foreign - 0.5)[::-1])[::-1]
    onset = int(np.where(may_start, lead, -np.inf).argmax())
    lasts = may_start[onset] and len(foreign) - onset >= min_frames and foreign[onset:].mean() >= FOREIGN_SHARE
    return onset if lasts else None

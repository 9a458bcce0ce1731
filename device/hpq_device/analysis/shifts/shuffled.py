"""Shifts among shuffled images. Each is far from every other, but they are independent, so a two-sample test applies.

The test counts the edges of a nearest-neighbour graph that stay among the newest images, against what a random
order would give (after Chen and Zhang, "Graph-based change-point detection", 2015).
"""

from collections.abc import Sequence

import numpy as np

from hpq_edge.retrieval import directions

WINDOW = 144  # images that stay unsettled
CHECK_EVERY = 24  # images
NEIGHBOURS = 12  # each image's edges in the graph
FEWEST_NEW = 64  # images after an onset, by which the next scene can be recognised
FEWEST_OLD = 16  # images before it, with which to compare them
SHIFT_SCORE = 7.0  # standard deviations, past which the newest images are another scene's
SAME_SCORE = 4.0  # and under which they may be an earlier scene's
MIN_SPREAD = 0.25  # the cosine distance between neighbours in time, below which the stream is video
LAG, MIN_LAG_RATIO = 6, 0.85  # in video, frames this far apart differ clearly more than neighbours do


def is_shuffled(rows: Sequence[np.ndarray]) -> bool:
    """True if neighbours in time are unlike, and no more alike than frames further apart."""
    if len(rows) < CHECK_EVERY:
        return False
    spot_checks = range(-1, -len(rows), -len(rows) // 4)
    if all(rows[place] @ rows[place - 1] > 1 - MIN_SPREAD for place in spot_checks):  # the usual case, cheaply
        return False
    features = np.array(rows)
    near, far = (np.median(1 - np.einsum("nd,nd->n", features[lag:], features[:-lag])) for lag in (1, LAG))
    return bool(near > max(MIN_SPREAD, MIN_LAG_RATIO * far))


def find_onset(landmarks: np.ndarray, window: np.ndarray) -> int | None:
    """Where in the window the landmarks' scene ended, once enough images have followed to recognise the next by."""
    most = min(len(window), len(landmarks) + len(window) - FEWEST_OLD)
    if most < FEWEST_NEW:
        return None
    scores = _scores(np.vstack([landmarks, window]))[:most]
    # Shorter endings compete too: if one of them wins, the onset is too recent to act on yet.
    shortest = FEWEST_NEW // 4
    newest = shortest + int(scores[shortest - 1 :].argmax())
    return len(window) - newest if newest >= FEWEST_NEW and scores[newest - 1] > SHIFT_SCORE else None


def misfit(landmarks: np.ndarray, features: np.ndarray) -> float:
    """Under 1 if the images may well come from the landmarks' scene."""
    if len(landmarks) < 2 * FEWEST_OLD:
        return np.inf
    return float(_scores(np.vstack([landmarks, features]))[len(features) - 1] / SAME_SCORE)


def _scores(features: np.ndarray) -> np.ndarray:
    """At m - 1: by how many standard deviations the last m images keep to themselves."""
    count = len(features)
    newest_first = directions(features[::-1])
    similarity = newest_first @ newest_first.T
    np.fill_diagonal(similarity, -1)
    nearest = np.argpartition(-similarity, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
    ranks = np.take_along_axis(-similarity, nearest, 1).argsort(1).argsort(1)
    edges = np.zeros_like(similarity)
    np.put_along_axis(edges, nearest, NEIGHBOURS - ranks, 1)
    edges += edges.T
    # Centred, so that an image which is everyone's neighbour counts for nothing wherever it falls.
    degrees = edges.sum(1) / (count - 2)
    edges += degrees.sum() / (count - 1) - degrees - degrees[:, None]
    np.fill_diagonal(edges, 0)
    # Under a random order, the weight among the first m has a mean of 0 and this variance.
    new = np.arange(1.0, count + 1)
    pairs = new * (new - 1) * (count - new) * (count - new - 1) / (count * (count - 1) * (count - 2) * (count - 3))
    variance = 2 * np.square(edges).sum() * pairs
    weight_among_newest = 2 * np.tril(edges).sum(1).cumsum()
    return weight_among_newest / np.sqrt(np.maximum(variance, 1))

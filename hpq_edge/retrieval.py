"""Similarity between features, and a label-free measure of how well one ranking finds the neighbours of another."""

import numpy as np

# How many results of a query are judged.
SAMPLES_PER_RESULT = 50
MAX_RESULTS = 100
# Among few samples a larger share is judged, since the very nearest are decided by noise.
SMALL_SET_SAMPLES_PER_RESULT = 12
SMALL_SET_MAX_RESULTS = 8
TRUE_NEIGHBOURS_PER_RESULT = 3  # a result is right if it is among so many times as many of the truly nearest


def neighbour_precision(distances: np.ndarray, similarities: np.ndarray) -> float:
    """Return the share of the nearest 2% by `distances` that is among the top 6% by the trusted `similarities`.

    Both are [queries, N]. Ties go by position, so shuffle the N samples first.
    """
    return float(neighbour_precisions(distances, similarities).mean())


def neighbour_precisions(distances: np.ndarray, similarities: np.ndarray) -> np.ndarray:
    """Return that share for each query."""
    count = _result_count(distances.shape[1])
    true_count = TRUE_NEIGHBOURS_PER_RESULT * count
    results = np.argsort(distances, axis=1, kind="stable")[:, :count]
    threshold = np.partition(similarities, -true_count, axis=1)[:, -true_count, None]
    return (np.take_along_axis(similarities, results, 1) >= threshold).mean(1)


def directions(features: np.ndarray) -> np.ndarray:
    """Return the features as centred unit vectors, whose products are the similarities used throughout."""
    normalised = unit(features)
    return unit(normalised - normalised.mean(0))


def principal_axes(points: np.ndarray, count: int) -> np.ndarray:
    """Return [D, count]: the orthogonal directions along which the points reach furthest, the strongest first."""
    return np.ascontiguousarray(np.linalg.eigh(points.T @ points)[1][:, : -count - 1 : -1])


def random_rotation(width: int) -> np.ndarray:
    """Return an orthogonal matrix that spreads a vector's strength evenly over its coordinates."""
    return np.linalg.qr(np.random.default_rng(0).standard_normal((width, width)))[0].astype(np.float32)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Return the vectors scaled to a length of one, along the last axis."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _result_count(samples: int) -> int:
    usual = min(samples // SAMPLES_PER_RESULT, MAX_RESULTS)
    in_small_set = min(samples // SMALL_SET_SAMPLES_PER_RESULT, SMALL_SET_MAX_RESULTS)
    return max(1, usual, in_small_set)

"""A label-free measure of retrieval: how well one ranking finds the neighbours of a trusted one."""

import numpy as np


def neighbour_precision(distances: np.ndarray, similarities: np.ndarray) -> float:
    """Both are [queries, N]. The share of the nearest 2% by distance that is among the most similar 6%.

    Among few samples both shares are larger, since the very nearest are decided by noise.
    Ties go by position, so shuffle the N samples first.
    """
    samples = distances.shape[1]
    count = int(np.clip(samples // 50, np.clip(samples // 12, 1, 8), 100))
    found = np.argsort(distances, axis=1, kind="stable")[:, :count]
    bar = np.partition(similarities, -3 * count, axis=1)[:, -3 * count, None]
    return float((np.take_along_axis(similarities, found, 1) >= bar).mean())


def directions(features: np.ndarray) -> np.ndarray:
    """Centred unit vectors, whose products are the similarities used throughout."""
    centred = unit(features)
    return unit(centred - centred.mean(0))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)

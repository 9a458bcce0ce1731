"""Sketches: short random projections, which keep cosines roughly and mean the same on every device."""

import functools

import numpy as np

from hpq_edge.retrieval import unit

DIMENSIONS = 128


@functools.cache
def _projection(width: int) -> np.ndarray:
    # Stored descriptors depend on this matrix, and only NumPy's legacy generator is promised never to change.
    matrix = np.random.RandomState(0).standard_normal((width, DIMENSIONS))
    return (matrix - matrix.mean(0)).astype(np.float32)  # blind to the offset that all features share


def sketch(features: np.ndarray) -> np.ndarray:
    """[..., D] features as [..., DIMENSIONS] unit vectors."""
    return unit(features @ _projection(features.shape[-1]))

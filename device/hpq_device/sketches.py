"""Short random projections of features, which tell one picture from another where 24 bits cannot."""

import functools

import numpy as np

from hpq_edge.retrieval import unit

DIMENSIONS = 128
SIGNATURE_BYTES = DIMENSIONS // 8
_BITS_SET = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(1, dtype=np.uint8)


@functools.cache
def _projection(width: int) -> np.ndarray:
    # Stored signatures depend on this matrix, and only NumPy's legacy generator is promised never to change.
    matrix = np.random.RandomState(0).standard_normal((width, DIMENSIONS))
    return (matrix - matrix.mean(0)).astype(np.float32)  # blind to the offset that all features share


def sketch(features: np.ndarray) -> np.ndarray:
    return unit(features @ _projection(features.shape[-1]))


def signature(features: np.ndarray) -> bytes:
    return np.packbits(sketch(features) > 0).tobytes()


def unlikeness(one: bytes, others: np.ndarray) -> np.ndarray:
    """From one signature to others [N, SIGNATURE_BYTES]: 0 for the same picture, about 1 for an unrelated one."""
    return _BITS_SET[others ^ np.frombuffer(one, np.uint8)].sum(1) / (DIMENSIONS / 2)

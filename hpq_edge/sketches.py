"""Sketches and signatures, which tell one picture from another where a code's 24 bits cannot.

A sketch is a short random projection of a picture's features. A signature is that sketch's sign bits, and is stored.
"""

import functools

import numpy as np

from hpq_edge.retrieval import unit

DIMENSIONS = 128
SIGNATURE_BYTES = DIMENSIONS // 8
_AT_ONCE = 4096  # signatures, whose unpacked bits then stay in the CPU's cache
SIGNATURE = np.dtype(f"V{SIGNATURE_BYTES}")


@functools.cache
def _projection(width: int) -> np.ndarray:
    # Stored signatures depend on this matrix, and only NumPy's legacy generator is promised never to change.
    matrix = np.random.RandomState(0).standard_normal((width, DIMENSIONS))
    return (matrix - matrix.mean(0)).astype(np.float32)  # blind to the offset that all features share


def sketch(features: np.ndarray) -> np.ndarray:
    """[..., D] features as [..., DIMENSIONS] unit vectors."""
    return unit(features @ _projection(features.shape[-1]))


def signature(features: np.ndarray) -> bytes:
    return np.packbits(sketch(features) > 0).tobytes()


def signs(signatures: np.ndarray) -> np.ndarray:
    """[N] signatures as [N, DIMENSIONS] of plus and minus one."""
    return 2 * np.unpackbits(signatures.view(np.uint8)).reshape(-1, DIMENSIONS).astype(np.float32) - 1


def signature_distances(sketches: np.ndarray, askers: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """From `sketches[askers[n]]` to signature n: 0 for the same picture, and about 1 for an unrelated one.

    It is twice the share of the sketch's magnitude whose signs the signature gets wrong.
    """
    total = 2**20  # whole numbers up to this add up exactly in any order, so equal signatures tie
    weights = np.round(sketches * (total / np.maximum(np.abs(sketches).sum(1, keepdims=True), 1e-9))).astype(np.float32)
    agreement = np.empty(len(askers), np.float32)
    for start in range(0, len(askers), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        bits = np.unpackbits(signatures[part].view(np.uint8)).reshape(-1, DIMENSIONS).astype(np.float32)
        agreement[part] = bits @ weights[0] if len(weights) == 1 else np.einsum("nd,nd->n", bits, weights[askers[part]])
    most_agreement = weights.clip(0).sum(1)[askers]
    return 2 * (most_agreement - agreement) / total

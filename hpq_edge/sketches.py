"""Short random projections of features, which tell one picture from another where 24 bits cannot."""

import functools

import numpy as np

from hpq_edge.retrieval import unit

DIMENSIONS = 128
SIGNATURE_BYTES = DIMENSIONS // 8
SIGNATURE = np.dtype(f"V{SIGNATURE_BYTES}")


@functools.cache
def _projection(width: int) -> np.ndarray:
    # Stored signatures depend on this matrix, and only NumPy's legacy generator is promised never to change.
    matrix = np.random.RandomState(0).standard_normal((width, DIMENSIONS))
    return (matrix - matrix.mean(0)).astype(np.float32)  # blind to the offset that all features share


def sketch(features: np.ndarray) -> np.ndarray:
    return unit(features @ _projection(features.shape[-1]))


def signature(features: np.ndarray) -> bytes:
    return np.packbits(sketch(features) > 0).tobytes()


def signs(signatures: np.ndarray) -> np.ndarray:
    """[N] signatures as [N, DIMENSIONS] of plus and minus one."""
    return 2 * np.unpackbits(signatures.view(np.uint8)).reshape(-1, DIMENSIONS).astype(np.float32) - 1


def signature_distances(queries: np.ndarray, owners: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """From the sketch `queries[owner]` to each signature: 0 for the same picture, about 1 for an unrelated one."""
    # Whole numbers add up exactly in any order, so equal signatures tie.
    weights = np.round(queries * (2**20 / np.maximum(np.abs(queries).sum(1, keepdims=True), 1e-9))).astype(np.float32)
    agreement = np.empty(len(owners), np.float32)
    for start in range(0, len(owners), 4096):
        part = slice(start, start + 4096)
        bits = np.unpackbits(signatures[part].view(np.uint8)).reshape(-1, DIMENSIONS).astype(np.float32)
        own = bits @ weights[0] if len(weights) == 1 else np.einsum("nd,nd->n", bits, weights[owners[part]])
        agreement[part] = own
    return (weights.clip(0).sum(1)[owners] - agreement) / 2**19

"""Descriptors: unit vectors of 128 numbers, stored in three bits each, and their cosines with a query's vector.

A number is stored as one of eight levels, chosen by its rank in the vector. So all descriptors have one length, and no
descriptor is nearer to a vector than its own. The bits lie in three planes of 16 bytes, the most significant first.
A descriptor from state formats 1 and 2, a signature, has one plane, which holds the numbers' signs.
"""

import numpy as np

from hpq_edge.retrieval import unit
from hpq_edge.sketches import DIMENSIONS

PLANES = 3
PLANE_BYTES = DIMENSIONS // 8
DESCRIPTOR_BYTES = PLANES * PLANE_BYTES
MATCH_SIMILARITY = 0.9  # from here on, a hit shows the same thing as the query

# How many numbers take each level: as many as the best even steps give for normally distributed ones.
_LEVEL_OF_RANK = np.repeat(np.arange(2**PLANES, dtype=np.uint8), [5, 10, 21, 28, 28, 21, 10, 5])
_SHIFTS = np.arange(PLANES - 1, -1, -1, dtype=np.uint8)[:, None]
_SIGNS_OF_BYTE = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0).astype(np.float32) - 1  # [8, 256]
_AT_ONCE = 2048  # descriptors, whose look-ups then stay in the CPU's cache


def pack(vectors: np.ndarray) -> np.ndarray:
    """[N, DIMENSIONS] vectors as uint8 [N, DESCRIPTOR_BYTES]."""
    levels = _LEVEL_OF_RANK[vectors.argsort(1).argsort(1)]
    return np.packbits(levels[:, None] >> _SHIFTS & 1, axis=2).reshape(len(vectors), DESCRIPTOR_BYTES)


def unpack(descriptor: bytes) -> np.ndarray:
    """The unit vector that one descriptor stands for."""
    signs = 2 * np.unpackbits(np.frombuffer(descriptor, np.uint8)).astype(np.float32).reshape(-1, DIMENSIONS) - 1
    return unit(_plane_weights(len(signs)) @ signs)


def cosines(vector: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
    """Estimates the vector's cosine with what each of uint8 [N, bytes] was made from. Its own descriptor gives 1."""
    width = descriptors.shape[1]
    planes = width // PLANE_BYTES
    most = np.abs(vector).sum() if planes == 1 else np.sort(vector) @ (2.0 * _LEVEL_OF_RANK - (2**PLANES - 1))
    weights = np.outer(_plane_weights(planes), vector / max(most, 1e-9)).astype(np.float32)
    table = (weights.reshape(width, 8) @ _SIGNS_OF_BYTE).ravel()  # what each value of each byte adds
    offsets = 256 * np.arange(width)
    parts = np.split(descriptors, range(_AT_ONCE, len(descriptors), _AT_ONCE))
    return np.concatenate([np.einsum("nb->n", table.take(part + offsets)) for part in parts])


def _plane_weights(planes: int) -> np.ndarray:
    return 2 ** np.arange(planes - 1, -1, -1, dtype=np.float32)

"""Descriptors: a unit vector of 128 numbers in three bits each, and then a perceptual hash.

A number is stored as one of eight levels, chosen by its rank in the vector. So all descriptors have one length, and no
descriptor is nearer to a vector than its own. The bits lie in three planes of 16 bytes, the most significant first.
A descriptor from state formats 1 and 2, a signature, has one plane, which holds the numbers' signs, and no hash.
"""

import numpy as np

from hpq_edge import perceptual_hash
from hpq_edge.retrieval import unit
from hpq_edge.signs import products
from hpq_edge.sketches import DIMENSIONS

PLANES = 3
PLANE_BYTES = DIMENSIONS // 8
VECTOR_BYTES = PLANES * PLANE_BYTES
DESCRIPTOR_BYTES = VECTOR_BYTES + perceptual_hash.HASH_BYTES

# How many numbers take each level: as many as the best even steps give for normally distributed ones.
_LEVEL_OF_RANK = np.repeat(np.arange(2**PLANES, dtype=np.uint8), [5, 10, 21, 28, 28, 21, 10, 5])
_SHIFTS = np.arange(PLANES - 1, -1, -1, dtype=np.uint8)[:, None]


def pack(vector: np.ndarray, spectrum: np.ndarray, is_photo: bool) -> bytes:
    """A picture's descriptor, from its describer's vector and its spectrum."""
    levels = _LEVEL_OF_RANK[vector.argsort().argsort()]
    return np.packbits(levels >> _SHIFTS & 1).tobytes() + perceptual_hash.pack(spectrum, is_photo)


def vector_of(descriptor: bytes) -> np.ndarray:
    """The unit vector that it stands for."""
    bits = np.unpackbits(np.frombuffer(descriptor[:VECTOR_BYTES], np.uint8)).reshape(-1, DIMENSIONS)
    return unit(_plane_weights(len(bits)) @ (2 * bits.astype(np.float32) - 1))


def spectrum_of(descriptor: bytes) -> np.ndarray | None:
    """The spectrum that it stands for, unless it is a signature."""
    return perceptual_hash.unpack(descriptor[VECTOR_BYTES:]) if len(descriptor) == DESCRIPTOR_BYTES else None


def hashes(descriptors: np.ndarray) -> np.ndarray | None:
    """Those of uint8 [N, bytes], unless they are signatures."""
    return descriptors[:, VECTOR_BYTES:] if descriptors.shape[1] == DESCRIPTOR_BYTES else None


def cosines(vector: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
    """Estimates the vector's cosine with what each of uint8 [N, bytes] was made from. Its own descriptor gives 1."""
    planes = descriptors.shape[1] // PLANE_BYTES
    most = np.abs(vector).sum() if planes == 1 else np.sort(vector) @ (2.0 * _LEVEL_OF_RANK - (2**PLANES - 1))
    return products(np.outer(_plane_weights(planes), vector / max(most, 1e-9)), descriptors[:, :VECTOR_BYTES])


def _plane_weights(planes: int) -> np.ndarray:
    return 2 ** np.arange(planes - 1, -1, -1, dtype=np.float32)

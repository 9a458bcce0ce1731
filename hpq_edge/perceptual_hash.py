"""Perceptual hashes: a picture's pattern of light in six bytes, which survives resizing and compression.

A model's features say what a picture shows, and are nearly equal for two photos of one kind of thing. This tells a copy
from those. A hash has the signs of 47 of the picture's cosine coefficients, and a last bit that is set for a photo.
"""

import functools

import numpy as np

from hpq_edge.signs import products

HASH_BYTES = 6
COEFFICIENTS = 8 * HASH_BYTES - 1
# In half waves across the picture, each way. Lower ones are alike in all centred subjects, and higher ones are lost
# in a small copy.
FREQUENCIES = np.arange(2, 9)
_WHITENING = np.hypot(FREQUENCIES, FREQUENCIES[:, None]).astype(np.float32)  # so that all count about equally


def spectrum(pixels: np.ndarray) -> np.ndarray:
    """The coefficients of a square uint8 picture."""
    basis = _basis(len(pixels))
    rows = (basis @ pixels.reshape(len(pixels), -1)).reshape(len(basis), -1, 3).sum(2)
    return (rows @ basis.T * _WHITENING).ravel()[:COEFFICIENTS]


def pack(coefficients: np.ndarray, is_photo: bool) -> bytes:
    return np.packbits(np.append(coefficients > 0, is_photo)).tobytes()


def unpack(packed: bytes) -> np.ndarray:
    """A spectrum that has this hash."""
    return 2 * np.unpackbits(np.frombuffer(packed, np.uint8))[:COEFFICIENTS].astype(np.float32) - 1


def are_photos(hashes: np.ndarray) -> np.ndarray:
    return (hashes[:, -1] & 1).astype(bool)


def agreements(coefficients: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """For each of uint8 [N, HASH_BYTES], 1 if it is the spectrum's own and about 0 for an unrelated picture's.

    A coefficient counts by its size, so one near zero may change its sign at little cost.
    """
    weights = coefficients / max(np.abs(coefficients).sum(), 1e-9)
    return products(np.pad(weights, (0, 1)), hashes)  # the last bit is no coefficient's


@functools.cache
def _basis(side: int) -> np.ndarray:
    return np.cos(np.pi * FREQUENCIES[:, None] * (np.arange(side) + 0.5) / side).astype(np.float32)

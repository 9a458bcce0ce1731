"""Finds the near-duplicates among a round's images."""

import numpy as np

from hpq_edge import appearance

IMAGES_AT_ONCE = 512  # bounds the memory of the search


def distinct(images: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return a mask that keeps each image unless it is a near-duplicate of a kept one that comes earlier in `order`."""
    starts = range(0, len(images), IMAGES_AT_ONCE)
    sketches = np.vstack([_pixel_sketches(images[start : start + IMAGES_AT_ONCE]) for start in starts])[order]
    keep = np.ones(len(images), bool)
    for start in starts:
        stop = start + IMAGES_AT_ONCE
        similarities = sketches[start:stop] @ sketches[:stop].T
        for index, duplicates in enumerate(similarities > appearance.DUPLICATE_COSINE, start):
            keep[index] = not (duplicates[:index] & keep[:index]).any()
    return keep[np.argsort(order)]


def _pixel_sketches(images: np.ndarray) -> np.ndarray:
    return appearance.pixel_sketch(np.array([appearance.cells_of(image) for image in images]))

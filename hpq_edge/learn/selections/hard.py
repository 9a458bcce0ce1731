"""Keeps the samples furthest from their codewords, as CUCL does."""

import numpy as np


def select(ranked: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return ranked[::-1][:count]


METHOD = select

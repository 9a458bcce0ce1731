"""Keeps the samples nearest to their codewords."""

import numpy as np


def select(ranked: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return ranked[:count]


METHOD = select

"""Keeps no replay buffer."""

import numpy as np


def select(ranked: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return ranked[:0]


METHOD = select

"""Keeps samples whatever their difficulty."""

import numpy as np


def select(ranked: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(ranked, count, replace=False)


METHOD = select

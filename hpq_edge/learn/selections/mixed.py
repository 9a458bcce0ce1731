"""HPQUCL's selection: a third each from the easy, the medium and the hard samples."""

import numpy as np


def select(ranked: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    strata, shares = np.array_split(ranked, 3), np.array_split(np.arange(count), 3)
    return np.concatenate([rng.permutation(part)[: len(share)] for part, share in zip(strata, shares, strict=True)])


METHOD = select

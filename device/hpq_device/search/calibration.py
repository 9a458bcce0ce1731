"""Puts the distances of different generations on one scale, and leaves each generation's own order as it is.

Each head has its own units, and one that never saw a scene gives it small distances to anything. But signatures mean
about the same in every generation, so the signatures of a generation's best matches show how good those really are.
"""

import numpy as np

WITNESSES = 32  # the best matches that vouch for a generation
CODE_WEIGHT = 0.25
DOUBT = 0.3  # of a mean over one match; it falls with the root of their number


def calibrated(distances: np.ndarray, unlikeness: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Takes each generation's matches in order, one generation after another, with `sizes` of them each.

    `distances` are in units of the distance to a random code.
    """
    present = np.arange(sizes.max()) < sizes[:, None]
    near, unlike = np.zeros((2, *present.shape))
    near[present], unlike[present] = distances, unlikeness
    witnesses, ranks = np.minimum(sizes, WITNESSES)[:, None], np.arange(1, present.shape[1] + 1)
    typical_near, typical_unlike = (part[:, :WITNESSES].sum(1, keepdims=True) / witnesses for part in (near, unlike))
    expected = typical_unlike + CODE_WEIGHT * (near - typical_near)
    # The very picture that was asked for must not be dragged down by its generation's lesser matches.
    observed = np.where(ranks <= WITNESSES, unlike.cumsum(1) / ranks * (1 + DOUBT / np.sqrt(ranks)), np.inf)
    floor = unlike[:, :1] / 2
    return np.maximum.accumulate(np.minimum(np.maximum(expected, floor), observed), axis=1)[present]

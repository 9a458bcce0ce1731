"""Puts the distances of different generations on one scale, and leaves each generation's own order as it is.

Each head has its own units, and one that never saw a scene gives it small distances to anything. But signatures mean
about the same in every generation, so the signatures of a generation's best matches show how good those really are.
"""

import numpy as np

BEST_MATCHES = 32  # of each generation, whose signatures set its level
CODE_WEIGHT = 0.25  # the signature distance that the code distance to a random code counts for
MEAN_UNCERTAINTY = 0.3  # of a mean over one match; it falls with the root of their number


def calibrated(code_distances: np.ndarray, signature_distances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Estimates each match's signature distance, in a way that rises with its rank in its generation.

    The matches come one generation after another, with `sizes` of them each, and the nearest first.
    `code_distances` are in units of the distance to a random code.
    """
    # A row for each generation, and a column for each rank.
    present = np.arange(sizes.max()) < sizes[:, None]
    by_code, by_signature = np.zeros((2, *present.shape))
    by_code[present] = code_distances
    by_signature[present] = signature_distances
    ranks = np.arange(1, present.shape[1] + 1)

    # The best matches' mean signature distance sets the level, and the codes say how far each lies from that mean.
    counted = np.minimum(sizes, BEST_MATCHES)[:, None]
    mean_by_code = by_code[:, :BEST_MATCHES].sum(1, keepdims=True) / counted
    mean_by_signature = by_signature[:, :BEST_MATCHES].sum(1, keepdims=True) / counted
    estimate = mean_by_signature + CODE_WEIGHT * (by_code - mean_by_code)

    # The codes alone cannot make a match twice as good as the first one's signature says.
    estimate = np.maximum(estimate, by_signature[:, :1] / 2)

    # Nor may lesser matches drag down the very picture that was asked for: the mean up to its rank caps it.
    cap = by_signature.cumsum(1) / ranks * (1 + MEAN_UNCERTAINTY / np.sqrt(ranks))
    estimate = np.where(ranks <= BEST_MATCHES, np.minimum(estimate, cap), estimate)
    return np.maximum.accumulate(estimate, axis=1)[present]

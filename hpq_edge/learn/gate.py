"""The label-free check that a candidate must pass to go live. It needs no torch.

A query's true neighbours are its nearest samples in a reference space from before the round. The candidate must find
about as many of them as the live generation does, both by its codes and by its features.
"""

from typing import NamedTuple

import numpy as np

from hpq_edge import appearance, codes
from hpq_edge.retrieval import directions, neighbour_precision

MIN_USAGE = 0.25  # codebooks that use less of their capacity have collapsed
# The share of true neighbours that the codes may lose. The live backbone helps to say what a true neighbour is,
# so even a better candidate can score a little lower.
CODE_TOLERANCE = 0.1
MIN_FEATURE_HOLD = 0.75  # the backbone must find this share of the true neighbours that the live one finds
BLANK_CHECK_IMAGES = 256  # about so many of the pool are looked at for blankness
MAX_BLANK_SHARE = 0.9  # a pool with more blank images is refused before training


class Outputs(NamedTuple):
    """What one generation computes for some images."""

    features: np.ndarray  # [N, D]
    tables: np.ndarray  # [N, M, K] distances to the codewords

    @property
    def codes(self) -> np.ndarray:
        return self.tables.argmin(2)


class Verdict(NamedTuple):
    """The gate's decision, with a reason for the user and the figures behind it."""

    accepted: bool
    reason: str
    measures: dict[str, float]


def shows_nothing(images: np.ndarray) -> bool:
    """Return whether nearly all the images are blank or only noise."""
    checked = images[:: max(1, len(images) // BLANK_CHECK_IMAGES)]
    blank = appearance.blank(np.array([appearance.cells_of(image) for image in checked]))
    return bool(blank.mean() > MAX_BLANK_SHARE)


def codeword_usage(tables: np.ndarray) -> float:
    """Return the codebooks' mean entropy, as a share of the most that so many samples allow."""
    samples, _, codewords = tables.shape
    shares = np.stack([np.bincount(book, minlength=codewords) for book in tables.argmin(2).T]) / samples
    entropies = (shares * np.log(1 / shares.clip(1e-12))).sum(1)
    return float(entropies.mean() / np.log(min(samples, codewords)))


def reference_space(features: np.ndarray, teacher_features: np.ndarray | None) -> np.ndarray:
    """Return a unit vector for each sample, whose products say which samples are true neighbours.

    The teacher is not always the better judge, so its features and the backbone's count equally.
    """
    if teacher_features is None:
        return directions(features)
    return np.hstack([directions(features), directions(teacher_features)]) / 2**0.5


def judge(candidate: Outputs, live: Outputs, reference: np.ndarray, queries: np.ndarray) -> Verdict:
    """Decide whether the candidate may replace the live generation.

    `reference` is the `reference_space` from before the round, and `queries` are the indices of the samples to ask
    with.
    """
    if not (np.isfinite(candidate.features).all() and np.isfinite(candidate.tables).all()):
        return Verdict(False, "the candidate's outputs are not finite", {})
    shuffled = np.random.default_rng(0).permutation(len(reference))  # ties go by position
    self_penalty = np.where(queries[:, None] == shuffled, np.inf, 0)  # a query is not its own neighbour
    true_similarities = reference[queries] @ reference[shuffled].T - self_penalty

    def precision_of_codes(outputs: Outputs) -> float:
        distances = codes.distances(outputs.tables[queries], outputs.codes[shuffled])
        return neighbour_precision(distances + self_penalty, true_similarities)

    def precision_of_features(outputs: Outputs) -> float:
        space = directions(outputs.features)
        return neighbour_precision(self_penalty - space[queries] @ space[shuffled].T, true_similarities)

    usage = codeword_usage(candidate.tables)
    precision = precision_of_codes(candidate)
    live_precision = precision_of_codes(live)
    hold = precision_of_features(candidate) / max(precision_of_features(live), 1e-6)
    measures = {
        "codeword_usage": usage,
        "code_precision": precision,
        "live_code_precision": live_precision,
        "feature_hold": hold,
    }
    if usage < MIN_USAGE:
        return Verdict(False, f"the codebooks collapsed to {usage:.0%} of their capacity", measures)
    if hold < MIN_FEATURE_HOLD:
        return Verdict(False, f"the backbone keeps only {hold:.0%} of the neighbours that it used to find", measures)
    comparison = f"its codes find {precision:.0%} of true neighbours, the live generation's {live_precision:.0%}"
    return Verdict(precision >= live_precision - CODE_TOLERANCE, comparison, measures)

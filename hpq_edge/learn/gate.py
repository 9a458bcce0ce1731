"""The label-free check that a candidate must pass to go live."""

from typing import NamedTuple

import numpy as np

from hpq_edge import codes, looks
from hpq_edge.retrieval import directions, neighbour_precision

MIN_USAGE = 0.25
# The live backbone helps to say what a true neighbour is, so even a better candidate can score a little lower.
CODE_TOLERANCE = 0.1
MIN_FEATURE_HOLD = 0.75


class Seen(NamedTuple):
    """What one generation makes of the round's samples."""

    features: np.ndarray  # [N, D]
    tables: np.ndarray  # [N, M, K]


class Verdict(NamedTuple):
    accepted: bool
    reason: str
    measures: dict[str, float]


def shows_nothing(images: np.ndarray) -> bool:
    some = images[:: max(1, len(images) // 256)]
    return bool(looks.blank(np.array([looks.cells_of(image) for image in some])).mean() > 0.9)


def codeword_usage(tables: np.ndarray) -> float:
    """The codebooks' mean entropy, as a share of the most that so many samples allow."""
    samples, _, codewords = tables.shape
    shares = np.stack([np.bincount(book, minlength=codewords) for book in tables.argmin(2).T]) / samples
    return float((shares * np.log(1 / shares.clip(1e-12))).sum(1).mean() / np.log(min(samples, codewords)))


def reference_of(features: np.ndarray, taught: np.ndarray | None) -> np.ndarray:
    """The directions that say what a true neighbour is. The teacher is not always the better judge, so both vote."""
    return directions(features) if taught is None else np.hstack([directions(features), directions(taught)]) / 2**0.5


def judge(candidate: Seen, live: Seen, reference: np.ndarray, queries: np.ndarray) -> Verdict:
    """`reference` are the samples' directions from before the round; `queries` are samples held out of it."""
    if not all(np.isfinite(part).all() for part in candidate):
        return Verdict(False, "the candidate's outputs are not finite", {})
    order = np.random.default_rng(0).permutation(len(reference))
    itself = np.where(queries[:, None] == order, np.inf, 0)
    similarities = reference[queries] @ reference[order].T - itself

    def by_codes(seen: Seen) -> float:
        distances = codes.distances(seen.tables[queries], seen.tables[order].argmin(2))
        return neighbour_precision(distances + itself, similarities)

    def by_features(seen: Seen) -> float:
        space = directions(seen.features)
        return neighbour_precision(itself - space[queries] @ space[order].T, similarities)

    usage, new, old = codeword_usage(candidate.tables), by_codes(candidate), by_codes(live)
    hold = by_features(candidate) / max(by_features(live), 1e-6)
    measures = {"codeword_usage": usage, "code_precision": new, "live_code_precision": old, "feature_hold": hold}
    comparison = f"its codes find {new:.0%} of true neighbours, the live generation's {old:.0%}"
    if usage < MIN_USAGE:
        return Verdict(False, f"the codebooks collapsed to {usage:.0%} of their capacity", measures)
    if hold < MIN_FEATURE_HOLD:
        return Verdict(False, f"the backbone keeps only {hold:.0%} of the neighbours that it used to find", measures)
    return Verdict(new >= old - CODE_TOLERANCE, comparison, measures)

"""The label-free check that a candidate must pass to go live. It needs no torch.

The queries are samples that the round did not train on. Their true neighbours are the nearest samples in a reference
space from before the round. The candidate is compared with the live generation, and with two floors that no round can
move, so that small losses cannot add up: its codes with untrained ones, and its features with the pretrained ones.
"""

import math
from typing import NamedTuple

import numpy as np

from hpq_edge import appearance, codes
from hpq_edge.retrieval import directions, neighbour_precisions, principal_axes, random_rotation

MIN_USAGE = 0.25  # codebooks that use less of their capacity have collapsed
# The share of true neighbours that the codes may lose. The live backbone helps to say what a true neighbour is,
# and the live head has trained on some of the queries, so even a better candidate can score a little lower.
CODE_TOLERANCE = 0.03
CODE_FLOOR = 0.8  # the codes must find this share of the true neighbours that untrained ones of their size find
STANDARD_ERRORS = 2  # a shortfall of the codes counts only beyond so many, since few queries give a rough figure
MIN_FEATURE_HOLD = 0.75  # of the true neighbours that the live backbone finds, and that the pretrained one does
BLANK_CHECK_IMAGES = 256  # about so many of the pool are looked at for blankness
MAX_BLANK_SHARE = 0.9  # a pool with more blank images is refused before training


class Outputs(NamedTuple):
    """What one generation computes for some images."""

    features: np.ndarray  # [N, D]
    tables: np.ndarray  # [N, M, K] distances to the codewords

    @property
    def codes(self) -> np.ndarray:
        return self.tables.argmin(2)


class Anchor(NamedTuple):
    """How the pretrained backbone sees some of the samples. The gate's queries come first."""

    samples: np.ndarray  # indices
    features: np.ndarray


class Verdict(NamedTuple):
    """The gate's decision, with a reason for the user and the figures behind it."""

    accepted: bool
    reason: str
    measures: dict[str, float]


def shows_nothing(images: np.ndarray, pool: np.ndarray) -> bool:
    """Return whether there is a pool, given as indices, and nearly all its images are blank or only noise."""
    if not len(pool):
        return False
    checked = images[pool[:: max(1, len(pool) // BLANK_CHECK_IMAGES)]]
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


def judge(
    candidate: Outputs,
    live: Outputs,
    queries: np.ndarray,
    start_features: np.ndarray,
    teacher_features: np.ndarray | None = None,
    anchor: Anchor | None = None,
) -> Verdict:
    """Decide whether the candidate may replace the live generation.

    `queries` are the indices of the held-out samples, and `start_features` are by the backbone that the round began
    with. A round that leaves the backbone as it is needs no `anchor`.
    """
    if not (np.isfinite(candidate.features).all() and np.isfinite(candidate.tables).all()):
        return Verdict(False, "the candidate's outputs are not finite", {})
    exam = _Exam(reference_space(start_features, teacher_features), queries)
    usage = codeword_usage(candidate.tables)
    found = exam.by_codes(candidate)
    found_by_live = exam.by_codes(live)
    floor = CODE_FLOOR * exam.by_untrained_codes(candidate)
    hold = exam.hold(candidate.features, live.features)
    measures = {
        "codeword_usage": usage,
        "code_precision": float(found.mean()),
        "live_code_precision": float(found_by_live.mean()),
        "code_floor": float(floor.mean()),
        "feature_hold": hold,
    }
    if anchor is not None:
        taught = None if teacher_features is None else teacher_features[anchor.samples]
        fixed_exam = _Exam(reference_space(anchor.features, taught), np.arange(len(queries)))
        measures["pretrained_hold"] = fixed_exam.hold(candidate.features[anchor.samples], anchor.features)

    if usage < MIN_USAGE:
        return Verdict(False, f"the codebooks collapsed to {usage:.0%} of their capacity", measures)
    if hold < MIN_FEATURE_HOLD:
        return Verdict(False, f"the backbone keeps only {hold:.0%} of the neighbours that it used to find", measures)
    if (total_hold := measures.get("pretrained_hold", 1)) < MIN_FEATURE_HOLD:
        return Verdict(
            False, f"the backbone has drifted to {total_hold:.0%} of the pretrained one's neighbours", measures
        )
    finding = f"its codes find {found.mean():.0%} of true neighbours"
    if _falls_short(found, floor):
        return Verdict(False, f"{finding}, under the floor of {floor.mean():.0%}", measures)
    is_worse = _falls_short(found, found_by_live - CODE_TOLERANCE)
    return Verdict(not is_worse, f"{finding}, against {found_by_live.mean():.0%} before the round", measures)


class _Exam:
    """Scores ways to search. Each `by_` method returns the share of its true neighbours that each query finds."""

    def __init__(self, reference: np.ndarray, queries: np.ndarray) -> None:
        self.queries = queries
        self.stored = np.random.default_rng(0).permutation(len(reference))  # ties go by position
        self.self_penalty = np.where(queries[:, None] == self.stored, np.inf, 0)  # a query is not its own neighbour
        self.true_similarities = reference[queries] @ reference[self.stored].T - self.self_penalty

    def by_codes(self, outputs: Outputs) -> np.ndarray:
        return self._score(codes.distances(outputs.tables[self.queries], outputs.codes[self.stored]))

    def by_untrained_codes(self, outputs: Outputs) -> np.ndarray:
        """The signs of the features' principal components, rotated: a common hash that needs no training."""
        _, codebooks, codewords = outputs.tables.shape
        space = directions(outputs.features)
        points = space @ principal_axes(space, round(codebooks * math.log2(codewords)))
        points = points @ random_rotation(points.shape[1])
        return self._score(-points[self.queries] @ np.sign(points[self.stored]).T)

    def by_features(self, features: np.ndarray) -> np.ndarray:
        space = directions(features)
        return self._score(-space[self.queries] @ space[self.stored].T)

    def hold(self, features: np.ndarray, earlier_features: np.ndarray) -> float:
        """Return the true neighbours that the features find, as a share of those that the earlier ones find."""
        return float(self.by_features(features).mean() / max(self.by_features(earlier_features).mean(), 1e-6))

    def _score(self, distances: np.ndarray) -> np.ndarray:
        return neighbour_precisions(distances + self.self_penalty, self.true_similarities)


def _falls_short(found: np.ndarray, wanted: np.ndarray) -> bool:
    """Return whether the queries find less than is wanted, by more than chance explains."""
    surplus = found - wanted
    return bool(surplus.mean() + STANDARD_ERRORS * surplus.std() / math.sqrt(len(surplus)) < 0)

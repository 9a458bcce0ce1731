"""A hit's similarity, on one scale for all queries, and whether it is a match.

Likeness is how alike the model finds two pictures, up to 1. It orders the hits that do not match. It cannot say what
matches, since two photos of one kind of thing are often more alike than a photo and its own small copy. The perceptual
hash can, so a match needs both.
"""

from typing import NamedTuple

import numpy as np

from hpq_edge import perceptual_hash

MATCH_SIMILARITY = 0.8  # likeness alone goes up to here, and matches lie above
NEAR_MISS = 0.1  # evidence that falls short by less than this still counts for something, so the scale has no jump


class Rule(NamedTuple):
    """When a stored moment shows the same thing as the query."""

    hash_share: float  # of the evidence; likeness has the rest
    enough: float  # evidence for a match


PHOTO = Rule(hash_share=0.97, enough=0.96)  # only the same picture
VIDEO = Rule(hash_share=0.5, enough=0.6)  # any of its frames, though only the first is described
WITHOUT_HASH = Rule(hash_share=0, enough=0.9)  # for a signature, on either side


def similarities(likeness: np.ndarray, spectrum: np.ndarray | None, hashes: np.ndarray | None) -> np.ndarray:
    """Takes the query's spectrum, and each stored moment's likeness and hash."""
    if spectrum is None or hashes is None:
        return _by_rule(WITHOUT_HASH, likeness, likeness)
    agreement = perceptual_hash.agreements(spectrum, hashes)
    as_photos, as_video = _by_rule(PHOTO, likeness, agreement), _by_rule(VIDEO, likeness, agreement)
    return np.where(perceptual_hash.are_photos(hashes), as_photos, as_video)


def _by_rule(rule: Rule, likeness: np.ndarray, agreement: np.ndarray) -> np.ndarray:
    evidence = likeness + rule.hash_share * (agreement - likeness)
    by_evidence = np.interp(evidence, [rule.enough - NEAR_MISS, rule.enough, 1], [-1, MATCH_SIMILARITY, 1])
    return np.maximum(MATCH_SIMILARITY * likeness, by_evidence)

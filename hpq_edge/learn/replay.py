"""Chooses what the replay buffer holds after a round."""

import numpy as np
from numpy.typing import ArrayLike

from hpq_edge import looks, methods
from hpq_edge.job import STRATA, Kept
from hpq_edge.settings import TrainingSettings

AT_ONCE = 512  # images


def fair_shares(wanted: np.ndarray, budget: int) -> np.ndarray:
    """Equal shares of the budget, with what small scenes leave going to the others."""
    shares = np.zeros_like(wanted)
    for served, scene in enumerate(np.argsort(wanted, kind="stable")):
        shares[scene] = min(wanted[scene], budget // (len(wanted) - served))
        budget -= shares[scene]
    return shares


def select(difficulty: ArrayLike, count: int, method: str = "mixed", seed: int | np.random.Generator = 0) -> np.ndarray:
    """The indices of up to `count` of one scene's samples. Takes an array, or a tensor on the CPU."""
    ranked = np.argsort(np.asarray(difficulty), kind="stable")
    return np.asarray(methods.load("selections", method)(ranked, min(count, len(ranked)), np.random.default_rng(seed)))


def distinct(images: np.ndarray) -> np.ndarray:
    """For each image: is it no near-duplicate of an earlier one that is distinct itself?"""
    starts, keep = range(0, len(images), AT_ONCE), np.ones(len(images), bool)
    parts = np.split(images, starts[1:])
    outlines = np.vstack([looks.outline(np.array([looks.cells_of(image) for image in part])) for part in parts])
    for start in starts:
        closeness = outlines[start : start + AT_ONCE] @ outlines[: start + AT_ONCE].T
        for index, close in enumerate(closeness > looks.DUPLICATE, start):
            keep[index] = not (close[:index] & keep[:index]).any()
    return keep


def choose_replay(
    difficulty: np.ndarray,
    scenes: np.ndarray,
    eligible: np.ndarray,
    settings: TrainingSettings,
    rng: np.random.Generator,
) -> list[Kept]:
    """A sample's stratum is its third of its own scene, by difficulty."""
    numbers, sizes = np.unique(scenes[eligible], return_counts=True)
    shares = fair_shares(np.minimum(sizes, settings.replay_per_scene), settings.replay_size)
    kept = []
    for scene, share in zip(numbers, shares, strict=True):
        members = np.flatnonzero(eligible & (scenes == scene))
        ranked = members[np.argsort(difficulty[members], kind="stable")]
        strata = {index: name for name, part in zip(STRATA, np.array_split(ranked, 3), strict=True) for index in part}
        chosen = members[select(difficulty[members], share, settings.replay, rng).astype(int)]
        kept += [Kept(int(index), strata[index], float(difficulty[index])) for index in chosen]
    return sorted(kept, key=lambda sample: sample.index)

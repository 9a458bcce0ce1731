"""Chooses what the replay buffer holds after a round."""

import numpy as np
from numpy.typing import ArrayLike

from hpq_edge import methods
from hpq_edge.job import STRATA, Kept
from hpq_edge.settings import TrainingSettings


def choose_replay(
    difficulty: np.ndarray,
    scenes: np.ndarray,
    eligible: np.ndarray,
    settings: TrainingSettings,
    rng: np.random.Generator,
) -> list[Kept]:
    """Return the new replay buffer, in the samples' order. Each array has one entry for each sample.

    The scenes share the buffer equally. A sample's stratum is its third of its own scene, by difficulty.
    """
    scene_numbers, sizes = np.unique(scenes[eligible], return_counts=True)
    shares = fair_shares(np.minimum(sizes, settings.replay_per_scene), settings.replay_size)
    kept = []
    for scene, share in zip(scene_numbers, shares, strict=True):
        members = np.flatnonzero(eligible & (scenes == scene))
        ranked = members[np.argsort(difficulty[members], kind="stable")]
        thirds = np.array_split(ranked, len(STRATA))
        stratum_of = {index: name for name, third in zip(STRATA, thirds, strict=True) for index in third}
        chosen = members[select(difficulty[members], share, settings.replay, rng).astype(int)]
        kept += [Kept(int(index), stratum_of[index], float(difficulty[index])) for index in chosen]
    return sorted(kept, key=lambda sample: sample.index)


def select(difficulty: ArrayLike, count: int, method: str = "mixed", seed: int | np.random.Generator = 0) -> np.ndarray:
    """Return the indices of up to `count` of one scene's samples. Takes an array, or a tensor on the CPU."""
    ranked = np.argsort(np.asarray(difficulty), kind="stable")
    selection = methods.load("selections", method)
    return np.asarray(selection(ranked, min(count, len(ranked)), np.random.default_rng(seed)))


def fair_shares(wanted: np.ndarray, budget: int) -> np.ndarray:
    """Return each scene's share of the budget: equal, with what small scenes leave going to the others."""
    shares = np.zeros_like(wanted)
    for served, scene in enumerate(np.argsort(wanted, kind="stable")):
        shares[scene] = min(wanted[scene], budget // (len(wanted) - served))
        budget -= shares[scene]
    return shares

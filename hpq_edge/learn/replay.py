"""Chooses what the replay buffer holds after a round."""

import numpy as np

from hpq_edge import methods
from hpq_edge.job import STRATA, Kept
from hpq_edge.settings import TrainingSettings


def fair_shares(wanted: np.ndarray, budget: int) -> np.ndarray:
    """Equal shares of the budget, with what small scenes leave going to the others."""
    shares = np.zeros_like(wanted)
    for served, scene in enumerate(np.argsort(wanted, kind="stable")):
        shares[scene] = min(wanted[scene], budget // (len(wanted) - served))
        budget -= shares[scene]
    return shares


def choose_replay(
    difficulty: np.ndarray, scenes: np.ndarray, settings: TrainingSettings, rng: np.random.Generator
) -> list[Kept]:
    """A sample's stratum is its third of its own scene, by difficulty."""
    select = methods.load("selections", settings.replay)
    numbers, sizes = np.unique(scenes, return_counts=True)
    shares = fair_shares(np.minimum(sizes, settings.replay_per_scene), settings.replay_size)
    kept = []
    for scene, share in zip(numbers, shares, strict=True):
        members = np.flatnonzero(scenes == scene)
        ranked = members[np.argsort(difficulty[members], kind="stable")]
        strata = {index: name for name, part in zip(STRATA, np.array_split(ranked, 3), strict=True) for index in part}
        kept += [Kept(int(index), strata[index], float(difficulty[index])) for index in select(ranked, share, rng)]
    return sorted(kept, key=lambda sample: sample.index)

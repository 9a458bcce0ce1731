"""A round's samples as decoded images, and their split into those that train and those that the gate asks with."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hpq_edge.images import read_image
from hpq_edge.job import Sample
from hpq_edge.learn.budget import Budget

READING_SHARE = 0.05  # of the time that is left, after which reading drops the rest of the pool
READING_CHUNK = 64  # images between two looks at the clock
MIN_POOL_UNDER_BUDGET = 200  # a pass covers this many pool samples, however short the time
SAMPLES_PER_QUERY = 10  # one sample in so many is held out for the gate
MIN_QUERIES = 32  # a pool that cannot spare this many holds none out
MAX_QUERIES = 256  # bounds the gate's time, and what training loses


@dataclass(frozen=True)
class Material:
    """The samples that a round works on. Every other part of the round refers to a sample by its index here.

    The replay buffer comes first and the pool is shuffled, so a pass that runs out of time keeps a fair part.
    """

    samples: list[Sample]
    job_indices: list[int]  # where each sample stands among the job's
    images: np.ndarray  # uint8 [N, size, size, 3]
    keys: Tensor  # [N] hashes, by which a memory knows an image again in a later round

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def replay_count(self) -> int:
        return sum(sample.replay for sample in self.samples)

    @property
    def min_count(self) -> int:
        """How many samples a pass must cover before it may stop for lack of time."""
        return _min_count(self.samples)

    def first(self, count: int) -> "Material":
        """Return the material cut down to its first `count` samples."""
        return Material(self.samples[:count], self.job_indices[:count], self.images[:count], self.keys[:count])


class Split(NamedTuple):
    """The indices of the samples that train, from the pool and from the replay buffer, and of the gate's queries."""

    pool: Tensor
    replay: Tensor
    queries: np.ndarray


def read_material(
    job_samples: list[Sample], size: int, budget: Budget, rng: np.random.Generator, device: torch.device
) -> Material:
    """Decode the job's samples to `size` pixels each way, or as many of them as the budget allows."""
    shuffled = rng.permutation(len(job_samples)).tolist()
    job_indices = sorted(shuffled, key=lambda index: not job_samples[index].replay)
    samples = [job_samples[index] for index in job_indices]

    images = np.empty((len(samples), size, size, 3), np.uint8)
    count = 0
    for chunk in budget.chunks("reading samples", len(samples), READING_CHUNK, READING_SHARE, _min_count(samples)):
        images[chunk] = [read_image(sample.image, size).pixels for sample in samples[chunk]]
        count = chunk.stop

    digests = b"".join(hashlib.blake2b(sample.image, digest_size=8).digest() for sample in samples[:count])
    keys = torch.from_numpy(np.frombuffer(digests, np.int64).copy()).to(device)
    return Material(samples[:count], job_indices[:count], images[:count], keys)


def split_material(material: Material, gated: bool, rng: np.random.Generator, device: torch.device) -> Split:
    """Choose the gate's queries, and hold them out of training if the gate is on and the pool can spare them."""
    in_pool = np.arange(len(material)) >= material.replay_count
    shuffled = rng.permutation(len(material))
    trains = np.ones(len(material), bool)
    if gated and in_pool.sum() >= SAMPLES_PER_QUERY * MIN_QUERIES:
        queries = shuffled[: min(MAX_QUERIES, len(material) // SAMPLES_PER_QUERY)]
        trains[queries] = False
    else:
        queries = shuffled[:MAX_QUERIES]
    pool = torch.from_numpy(np.flatnonzero(trains & in_pool)).to(device)
    replay = torch.from_numpy(np.flatnonzero(trains & ~in_pool)).to(device)
    return Split(pool, replay, queries)


def _min_count(samples: list[Sample]) -> int:
    return sum(sample.replay for sample in samples) + MIN_POOL_UNDER_BUDGET

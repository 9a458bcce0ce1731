"""A round's samples as images, and which of them train and which test."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from hpq_edge.images import read_image
from hpq_edge.job import Sample
from hpq_edge.learn.budget import Budget

READING_SHARE = 0.05  # of the time that is left
MIN_POOL_UNDER_BUDGET = 200
MIN_QUERIES, MAX_QUERIES = 32, 256


class Material:
    """The replay buffer comes first and the pool is shuffled, so a pass that runs out of time keeps a fair part."""

    def __init__(
        self, samples: list[Sample], size: int, budget: Budget, rng: np.random.Generator, device: torch.device
    ) -> None:
        self.rng, self.device = rng, device
        self.order = sorted(rng.permutation(len(samples)).tolist(), key=lambda index: not samples[index].replay)
        self.samples = [samples[index] for index in self.order]
        self.replayed = sum(sample.replay for sample in samples)
        self.fewest = self.replayed + MIN_POOL_UNDER_BUDGET  # that any pass must reach
        self.taught: Tensor | None = None  # the teacher's features
        self.images = np.empty((len(samples), size, size, 3), np.uint8)
        for part in budget.chunks("reading samples", len(samples), 64, READING_SHARE, self.fewest):
            self.images[part] = [read_image(sample.image, size).pixels for sample in self.samples[part]]
        digests = b"".join(
            hashlib.blake2b(sample.image, digest_size=8).digest() for sample in self.samples[: part.stop]
        )
        self.keys = self.tensor(np.frombuffer(digests, np.int64).copy())
        self.keep(part.stop)

    def keep(self, count: int) -> None:
        self.order, self.samples = self.order[:count], self.samples[:count]
        self.images, self.keys = self.images[:count], self.keys[:count]
        self.taught = None if self.taught is None else self.taught[:count]

    def split(self, gated: bool) -> None:
        """Holds a tenth of the samples out as the gate's queries, unless there are too few to spare."""
        fresh = np.arange(len(self.samples)) >= self.replayed
        order = self.rng.permutation(len(fresh))
        spare = gated and fresh.sum() >= 10 * MIN_QUERIES
        self.queries = order[: min(MAX_QUERIES, len(order) // 10 if spare else len(order))]
        trains = np.ones(len(fresh), bool)
        trains[self.queries] = not spare
        self.pool, self.replay = (self.tensor(np.flatnonzero(trains & part)) for part in (fresh, ~fresh))

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

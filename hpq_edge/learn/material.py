"""A round's samples as decoded images, and their split into those that train and those that the gate asks with."""

import contextlib
import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hpq_edge.errors import UserError
from hpq_edge.images import read_image
from hpq_edge.job import MIN_SAMPLES, Sample
from hpq_edge.learn.budget import Budget
from hpq_edge.learn.duplicates import distinct
from hpq_edge.settings import Scope, TrainingSettings

READING_SHARE = 0.05  # of the time that is left, after which reading drops the rest of the pool
READING_CHUNK = 64  # images between two looks at the clock
MIN_POOL_UNDER_BUDGET = 200  # a pass covers this many pool samples, however short the time
SAMPLES_PER_QUERY = 10  # one sample in so many is held out for the gate
MIN_QUERIES, FEWEST_SAMPLES_PER_QUERY = 32, 4  # a small round holds out a larger share, to reach so many
MAX_QUERIES = 256  # bounds the gate's time, and what training loses
THUMBNAILS_PER_NEW_SAMPLE = 3  # in a head round; more would leave a small new scene too few steps


@dataclass(frozen=True)
class Material:
    """The samples that a round works on. Every other part of the round refers to a sample by its index here.

    The replay buffer comes first and the rest is shuffled, so a pass that runs out of time keeps a fair part.
    """

    samples: list[Sample]
    job_indices: list[int]  # where each sample stands among the job's
    images: np.ndarray  # uint8 [N, size, size, 3]
    keys: Tensor  # [N] hashes, by which a memory knows an image again in a later round
    is_distinct: np.ndarray  # [N]; of each set of near-duplicates, one is

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def is_replay(self) -> np.ndarray:
        return np.array([sample.replay for sample in self.samples])

    @property
    def is_archived(self) -> np.ndarray:
        return np.array([sample.archived for sample in self.samples])

    @property
    def is_new(self) -> np.ndarray:
        return ~self.is_replay & ~self.is_archived

    @property
    def min_count(self) -> int:
        """How many samples a pass must cover before it may stop for lack of time."""
        return _min_count(self.samples)

    def first(self, count: int) -> "Material":
        """Return the material cut down to its first `count` samples."""
        return Material(
            self.samples[:count],
            self.job_indices[:count],
            self.images[:count],
            self.keys[:count],
            self.is_distinct[:count],
        )


class Split(NamedTuple):
    """The indices of the samples that train, from the pool and from the replay buffer, and of the gate's queries."""

    pool: Tensor
    replay: Tensor
    queries: np.ndarray


def read_material(
    job_samples: list[Sample], size: int, budget: Budget, rng: np.random.Generator, device: torch.device
) -> Material:
    """Decode the job's samples to `size` pixels each way, or as many of them as the budget allows.

    A thumbnail is left out if another sample shows the same.
    """
    shuffled = rng.permutation(len(job_samples)).tolist()
    job_indices = sorted(shuffled, key=lambda index: not job_samples[index].replay)
    samples = [job_samples[index] for index in job_indices]

    images = np.empty((len(samples), size, size, 3), np.uint8)
    read: list[int] = []
    for chunk in budget.chunks("reading samples", len(samples), READING_CHUNK, READING_SHARE, _min_count(samples)):
        for index in job_indices[chunk]:
            with contextlib.suppress(UserError):  # one damaged picture must not fail every later round
                images[len(read)] = read_image(job_samples[index].image, size).pixels
                read.append(index)
    job_indices, samples, count = read, [job_samples[index] for index in read], len(read)

    is_archived = np.array([sample.archived for sample in samples])
    is_distinct = distinct(images[:count], is_archived.argsort(kind="stable"))
    kept = np.flatnonzero(is_distinct | ~is_archived).tolist()
    for place, index in enumerate(kept):  # in place, since the images are most of the round's memory
        images[place] = images[index]
    samples = [samples[index] for index in kept]

    digests = b"".join(hashlib.blake2b(sample.image, digest_size=8).digest() for sample in samples)
    keys = torch.from_numpy(np.frombuffer(digests, np.int64).copy()).to(device)
    return Material(samples, [job_indices[index] for index in kept], images[: len(kept)], keys, is_distinct[kept])


def split_material(
    material: Material, settings: TrainingSettings, scope: Scope, rng: np.random.Generator, device: torch.device
) -> Split:
    """Choose the gate's queries, which are held out of training if the gate is on, and share out the rest.

    The archive's thumbnails train as the pool does. Those that a head round has too many of are replayed instead.
    """
    count = len(material)
    query_count = max(min(MAX_QUERIES, count // SAMPLES_PER_QUERY), min(MIN_QUERIES, count // FEWEST_SAMPLES_PER_QUERY))
    queries = rng.permutation(count)[:query_count]
    trains = np.ones(count, bool)
    trains[queries] = not settings.gate

    in_pool = ~material.is_replay
    if scope == "head":
        in_pool[np.flatnonzero(material.is_archived)[THUMBNAILS_PER_NEW_SAMPLE * material.is_new.sum() :]] = False
    elif settings.strategy == ("auto",) and material.is_archived.sum() >= material.is_replay.sum():
        in_pool[:] = True  # the past is there anyway, and replaying a small part of it would take half of each step
    # A daemon's long round may come when the pool has been learned, and there are few thumbnails or none.
    if (trains & in_pool).sum() < MIN_SAMPLES // 2:
        in_pool[:] = True
    pool = torch.from_numpy(np.flatnonzero(trains & in_pool)).to(device)
    replay = torch.from_numpy(np.flatnonzero(trains & ~in_pool)).to(device)
    return Split(pool, replay, queries)


def _min_count(samples: list[Sample]) -> int:
    return sum(sample.replay for sample in samples) + MIN_POOL_UNDER_BUDGET

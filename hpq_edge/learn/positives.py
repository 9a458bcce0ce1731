"""What counts as the same thing as a sample: itself, its nearest neighbours, and nearby video frames."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hpq_edge.job import Sample
from hpq_edge.settings import TrainingSettings

NEARBY_SECONDS = 1.0  # consecutive frames of a scene are positives if they are no further apart
SAMPLES_PER_NEIGHBOUR = 20  # limits the neighbours in a small pool, where a tenth-nearest one is a stranger
ROWS_AT_ONCE = 1024  # bounds the memory of the search for neighbours

# The space in which neighbours are found.
COMPONENTS = 128  # the strongest principal components that it keeps
SVD_ITERATIONS = 4  # more make those components more exact
WHITENING = 0.3  # 0 leaves their strengths as they are, and 1 makes them equal
DIFFUSION_NEIGHBOURS = 10  # of each sample, in the graph along which the samples draw together
SAMPLES_PER_DIFFUSION_NEIGHBOUR = 100  # limits those in a small pool, which would otherwise melt into a few points
DIFFUSION_STEPS = 10  # more join larger groups, which helps with a few kinds of picture and hurts with hundreds

# The soft targets of a batch.
SCALE_NEIGHBOURS = 16  # the spread of a sample's similarities to so many of its nearest sets its temperature
SOFTNESS = 0.25  # that temperature, as a share of the spread
MIN_TEMPERATURE = 1e-4  # for a sample whose nearest are all alike
MIN_LOGIT = -30  # keeps the smallest probabilities from underflowing
BELOW_ANY_COSINE = -2


class Positives(NamedTuple):
    """For each sample, the samples that training should draw near to it."""

    candidates: Tensor  # [N, P] indices, from which a sample's positive is drawn
    space: Tensor | None = None  # [N, D] unit vectors, if neighbours count

    def draw(self, samples: Tensor) -> Tensor:
        """Return a random positive for each sample."""
        return self.candidates[samples, torch.randint_like(samples, self.candidates.shape[1])]

    def soft_targets(self, samples: Tensor) -> Tensor | None:
        """Return how near the other samples of a batch are to each, as rows of probabilities, if neighbours count."""
        if self.space is None:
            return None
        points = self.space[samples]
        similarity = (points @ points.T).fill_diagonal_(BELOW_ANY_COSINE)
        # Each row sets its own temperature: a video's frames lie far closer together than photographs do.
        top = similarity.topk(min(SCALE_NEIGHBOURS, len(samples) - 1)).values
        highest, lowest = top[:, :1], top[:, -1:]
        temperature = (SOFTNESS * (highest - lowest)).clamp_min(MIN_TEMPERATURE)
        return torch.softmax(((similarity - highest) / temperature).clamp_min(MIN_LOGIT), dim=1)


def find_positives(
    directions: Tensor, samples: Sequence[Sample], among: Tensor, settings: TrainingSettings
) -> Positives:
    """Return the positives of the kinds that the settings name, given a unit vector for each sample.

    Only the samples whose indices are in `among` take part. Any other is nobody's positive but its own.
    """
    columns = []  # of positions in `among`
    space = None
    if "augmentation" in settings.positives:
        columns.append(torch.arange(len(among), device=among.device)[:, None])
    if "neighbours" in settings.positives:
        points = _neighbour_space(directions[among])
        columns.append(nearest(points, _neighbour_count(settings.neighbours, len(among))))
        space = points.new_zeros(len(samples), points.shape[1]).index_copy(0, among, points)
    if "frames" in settings.positives:
        columns.append(_nearby_frames([samples[index] for index in among.tolist()]).to(among.device))
    found = among[torch.cat(columns, 1)]
    themselves = torch.arange(len(samples), device=among.device)[:, None].repeat(1, found.shape[1])
    return Positives(themselves.index_copy(0, among, found), space)


def nearest(space: Tensor, count: int) -> Tensor:
    """Return each row's nearest other rows, [N, count], without ever holding all N x N similarities."""
    found = []
    for rows in torch.arange(len(space), device=space.device).split(ROWS_AT_ONCE):
        similarity = (space[rows] @ space.T).scatter_(1, rows[:, None], -torch.inf)
        found.append(similarity.topk(count).indices)
    return torch.cat(found)


def _neighbour_space(directions: Tensor) -> Tensor:
    """Drop the weak components, even out the strong ones a little, and let the samples diffuse."""
    # On the CPU, since some Jetson builds of torch fail in CUDA's linear algebra.
    left, strengths, _ = torch.svd_lowrank(directions.cpu(), min(COMPONENTS, *directions.shape), niter=SVD_ITERATIONS)
    space = F.normalize(left * strengths ** (1 - WHITENING), dim=1).to(directions.device)
    return _diffused(space)


def _diffused(space: Tensor) -> Tensor:
    """Move each sample towards its nearest, and those that it is nearest to, again and again.

    Samples that are joined by a chain of close neighbours end up together, even if they look unlike each other.
    """
    count = max(1, min(DIFFUSION_NEIGHBOURS, len(space) // SAMPLES_PER_DIFFUSION_NEIGHBOUR))
    neighbours = nearest(space, count)
    for _ in range(DIFFUSION_STEPS):
        pull = torch.zeros_like(space)
        for rank, column in enumerate(neighbours.T, 1):
            pull.add_(space[column], alpha=rank**-0.5).index_add_(0, column, space, alpha=rank**-0.5)
        space = F.normalize(space + F.normalize(pull, dim=1), dim=1)
        space = F.normalize(space - space.mean(0), dim=1)  # or all would drift to one point
    return space


def _neighbour_count(wanted: int, samples: int) -> int:
    return max(1, min(wanted, samples // SAMPLES_PER_NEIGHBOUR))


def _nearby_frames(samples: Sequence[Sample]) -> Tensor:
    """Return [N, 2]: the frames just before and after each sample in its scene, or itself where there is none."""
    nearby = torch.arange(len(samples))[:, None].repeat(1, 2)
    frames = sorted(
        (sample.scene, sample.video_time, index)
        for index, sample in enumerate(samples)
        if sample.video_time is not None
    )
    for (scene, time, index), (next_scene, next_time, next_index) in pairwise(frames):
        if scene == next_scene and next_time - time <= NEARBY_SECONDS:
            nearby[index, 1] = next_index
            nearby[next_index, 0] = index
    return nearby

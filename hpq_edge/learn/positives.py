"""What counts as the same thing as a sample: itself, its nearest neighbours, and nearby video frames."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hpq_edge.job import Sample
from hpq_edge.settings import TrainingSettings

NEARBY_SECONDS = 1.0
COMPONENTS = 128
WHITENING = 0.3
SMOOTHING = 5
KIN = 16
KIN_SOFTNESS = 0.25
SAMPLES_PER_NEIGHBOUR = 20  # in a small pool, a tenth-nearest neighbour is a stranger


class Positives(NamedTuple):
    candidates: Tensor  # [N, P]: for each sample, the samples from which its positive is drawn
    space: Tensor | None = None  # [N, D] unit vectors, if neighbours count

    def draw(self, samples: Tensor) -> Tensor:
        return self.candidates[samples, torch.randint_like(samples, self.candidates.shape[1])]

    def kin(self, samples: Tensor) -> Tensor | None:
        """How near the other samples of a batch are to each, as probabilities."""
        if self.space is None:
            return None
        points = self.space[samples]
        similarity = (points @ points.T).fill_diagonal_(-2)
        # Each row sets its own scale: a video's frames lie far closer together than photographs do.
        near = similarity.topk(min(KIN, len(samples) - 1)).values
        scale = (KIN_SOFTNESS * (near[:, :1] - near[:, -1:])).clamp_min(1e-4)
        return torch.softmax(((similarity - near[:, :1]) / scale).clamp_min(-30), dim=1)


def neighbour_space(directions: Tensor) -> Tensor:
    """Drops the weak components, evens out the strong ones a little, and averages each sample with its nearest."""
    # On the CPU, since some Jetson builds of torch fail in CUDA's linear algebra.
    left, strengths, _ = torch.svd_lowrank(directions.cpu(), min(COMPONENTS, *directions.shape), niter=4)
    space = F.normalize(left * strengths ** (1 - WHITENING), dim=1).to(directions.device)
    return F.normalize(space + space[nearest(space, _affordable(SMOOTHING, len(space)))].mean(1), dim=1)


def _affordable(neighbours: int, samples: int) -> int:
    return max(1, min(neighbours, samples // SAMPLES_PER_NEIGHBOUR))


def nearest(space: Tensor, count: int) -> Tensor:
    """Each row's nearest other rows, [N, count], without ever holding all N x N similarities."""
    found = []
    for rows in torch.arange(len(space), device=space.device).split(1024):
        similarity = (space[rows] @ space.T).scatter_(1, rows[:, None], -torch.inf)
        found.append(similarity.topk(count).indices)
    return torch.cat(found)


def find_positives(
    directions: Tensor, samples: Sequence[Sample], among: Tensor, settings: TrainingSettings
) -> Positives:
    """Only the samples `among` take part."""
    columns = [torch.arange(len(among), device=among.device)[:, None]] if "augmentation" in settings.positives else []
    space = None
    if "neighbours" in settings.positives:
        own = neighbour_space(directions[among])
        columns.append(nearest(own, _affordable(settings.neighbours, len(among))))
        space = own.new_zeros(len(samples), own.shape[1]).index_copy(0, among, own)
    if "frames" in settings.positives:
        nearby = _nearby_frames([samples[index] for index in among.tolist()]).to(among.device)
        columns.append(nearby)
    chosen = among[torch.cat(columns, 1)]
    candidates = torch.arange(len(samples), device=among.device)[:, None].repeat(1, chosen.shape[1])
    return Positives(candidates.index_copy(0, among, chosen), space)


def _nearby_frames(samples: Sequence[Sample]) -> Tensor:
    """The frames just before and just after each sample in its scene, or the sample itself where there is none."""
    nearby = torch.arange(len(samples))[:, None].repeat(1, 2)
    frames = sorted((s.scene, s.video_time, index) for index, s in enumerate(samples) if s.video_time is not None)
    for (scene, time, index), (next_scene, next_time, next_index) in pairwise(frames):
        if scene == next_scene and next_time - time <= NEARBY_SECONDS:
            nearby[index, 1], nearby[next_index, 0] = next_index, index
    return nearby

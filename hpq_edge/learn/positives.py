"""What counts as the same thing as a sample: itself, its nearest neighbours, and nearby video frames."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from hpq_edge.job import Sample
from hpq_edge.settings import TrainingSettings

NEARBY_SECONDS = 1.0
SAMPLES_PER_NEIGHBOUR = 20  # in a small pool, a tenth-nearest neighbour is a stranger


def nearest(space: Tensor, count: int) -> Tensor:
    """Each row's nearest other rows, [N, count], without ever holding all N x N similarities."""
    found = []
    for rows in torch.arange(len(space), device=space.device).split(1024):
        similarity = (space[rows] @ space.T).scatter_(1, rows[:, None], -torch.inf)
        found.append(similarity.topk(count).indices)
    return torch.cat(found)


def find_positives(space: Tensor, samples: Sequence[Sample], among: Tensor, settings: TrainingSettings) -> Tensor:
    """[N, P]: for each sample, the samples from which its positive is drawn. Only those `among` take part."""
    columns = [torch.arange(len(among), device=among.device)[:, None]] if "augmentation" in settings.positives else []
    if "neighbours" in settings.positives:
        count = max(1, min(settings.neighbours, len(among) // SAMPLES_PER_NEIGHBOUR))
        columns.append(nearest(space[among], count))
    if "frames" in settings.positives:
        columns.append(_nearby_frames([samples[index] for index in among.tolist()]).to(among.device))
    chosen = among[torch.cat(columns, 1)]
    positives = torch.arange(len(samples), device=among.device)[:, None].repeat(1, chosen.shape[1])
    return positives.index_copy(0, among, chosen)


def _nearby_frames(samples: Sequence[Sample]) -> Tensor:
    """The frames just before and just after each sample in its scene, or the sample itself where there is none."""
    nearby = torch.arange(len(samples))[:, None].repeat(1, 2)
    frames = sorted((s.scene, s.video_time, index) for index, s in enumerate(samples) if s.video_time is not None)
    for (scene, time, index), (next_scene, next_time, next_index) in pairwise(frames):
        if scene == next_scene and next_time - time <= NEARBY_SECONDS:
            nearby[index, 1], nearby[next_index, 0] = next_index, index
    return nearby

"""SimCLR (Chen et al., 2020): each view must pick out its twin from both views of the batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hpq_edge.learn.objectives.base import Objective

TEMPERATURE = 0.2  # lower weighs the hardest negatives more


class SimCLR(Objective):
    """The NT-Xent loss: a cross-entropy over the cosines between all views of the batch."""

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        views = F.normalize(torch.cat([prediction, target]), dim=1)
        rows = torch.arange(len(views), device=views.device)
        logits = (views @ views.T / TEMPERATURE).masked_fill(rows[:, None] == rows, -torch.inf)
        return F.cross_entropy(logits, rows.roll(len(prediction)))


METHOD = SimCLR

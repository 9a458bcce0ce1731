"""SimSiam (Chen and He, 2021): predict the other view's projection, with no gradient through it."""

import torch.nn.functional as F
from torch import Tensor, nn

from hpq_edge.learn.objectives.base import PROJECTION, Objective


class SimSiam(Objective):
    """The negative cosine between a prediction and the other view's batch-normalised projection."""

    symmetric = False

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs, hidden)
        self.projector = nn.Sequential(self.projector, nn.BatchNorm1d(PROJECTION, affine=False))

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        return -F.cosine_similarity(prediction, target).mean()


METHOD = SimSiam

"""BYOL (Grill et al., 2020): predict the other view's projection by a moving average of the model."""

import torch.nn.functional as F
from torch import Tensor

from hpq_edge.learn.objectives.base import Objective


class BYOL(Objective):
    """The squared distance between the unit prediction and the moving average's unit projection."""

    symmetric = False
    momentum = 0.99

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        return 2 - 2 * F.cosine_similarity(prediction, target).mean()


METHOD = BYOL

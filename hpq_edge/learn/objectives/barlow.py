"""Barlow Twins (Zbontar et al., 2021): drive the two views' cross-correlation to the identity."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hpq_edge.learn.objectives.base import Objective

REDUNDANCY_WEIGHT = 5e-3  # of the off-diagonal errors against the diagonal ones
SCALE = 0.025  # the raw sum over 512 dimensions would drown the quantizer's loss


class BarlowTwins(Objective):
    """The squared error between the views' cross-correlation matrix and the identity."""

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        a, b = (F.batch_norm(view, None, None, training=True) for view in (prediction, target))
        errors = (a.T @ b / len(a) - torch.eye(a.shape[1], device=a.device)).square()
        invariance = errors.diagonal().sum()
        return SCALE * (invariance + REDUNDANCY_WEIGHT * (errors.sum() - invariance))


METHOD = BarlowTwins

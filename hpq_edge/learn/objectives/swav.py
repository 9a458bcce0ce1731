"""SwAV (Caron et al., 2020): predict the other view's balanced assignment to prototypes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hpq_edge.learn.objectives.base import PROJECTION, Objective

PROTOTYPES = 200  # the clusters that a batch is assigned to
TEMPERATURE = 0.1  # lower sharpens the predicted assignments
SINKHORN_EPSILON = 0.05  # lower sharpens the target assignments
SINKHORN_ITERATIONS = 3  # more balance the prototypes more exactly


@torch.no_grad()
def sinkhorn(scores: Tensor) -> Tensor:
    """Return assignments [N, P] whose rows sum to one and which use the prototypes about equally."""
    shares = torch.exp(scores / SINKHORN_EPSILON)
    for _ in range(SINKHORN_ITERATIONS):
        shares = shares / shares.sum(0, keepdim=True)
        shares = shares / shares.sum(1, keepdim=True)
    return shares


class SwAV(Objective):
    """The cross-entropy between one view's scores for the prototypes and the other's assignment to them."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs, hidden)
        self.prototypes = nn.Parameter(torch.randn(PROTOTYPES, PROJECTION) / PROJECTION**0.5)

    def scores(self, projection: Tensor) -> Tensor:
        return F.normalize(projection, dim=1) @ F.normalize(self.prototypes, dim=1).T

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        a, b = self.scores(prediction), self.scores(target)
        return (F.cross_entropy(a / TEMPERATURE, sinkhorn(b)) + F.cross_entropy(b / TEMPERATURE, sinkhorn(a))) / 2


METHOD = SwAV

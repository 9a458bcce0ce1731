"""What an objective must provide."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

PROJECTION = 512  # the width of every objective's projections and predictions


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Return two linear layers with a batch norm and a ReLU between them."""
    return nn.Sequential(
        nn.Linear(inputs, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, outputs)
    )


class Objective(nn.Module, ABC):
    """A self-supervised loss between two views, with the projector and the predictor that feed it."""

    has_loss = True
    # Both views take gradients from a symmetric loss. Otherwise each predicts the other's fixed projection.
    symmetric = True
    # If set, the fixed projections come from a moving average of the model with this momentum.
    momentum: float | None = None

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.projector: nn.Module = mlp(inputs, hidden, PROJECTION)
        self.predictor: nn.Module = nn.Identity() if self.symmetric else mlp(PROJECTION, PROJECTION, PROJECTION)

    @abstractmethod
    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Return the loss between two batches [N, PROJECTION] whose rows match."""

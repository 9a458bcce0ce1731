"""What every product quantizer shares: soft assignment and the cross-view contrastive loss."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ASSIGNMENT_TEMPERATURE = 0.2  # the paper prints 5 as a divisor; the code that it follows multiplies by 5


class Quantizer(nn.Module, ABC):
    """M codebooks of K codewords. Takes the head's vectors [N, M, d]."""

    has_loss = True

    def __init__(self, codebooks: int = 8, codewords: int = 8, dimensions: int = 16) -> None:
        super().__init__()
        self.codebooks = codebooks
        self.words = self.initial_words(F.normalize(torch.randn(codebooks, codewords, dimensions), dim=-1))

    def initial_words(self, directions: Tensor) -> nn.Parameter:
        return nn.Parameter(directions)

    def embed(self, vectors: Tensor) -> Tensor:
        """The vectors as points of this geometry."""
        return vectors

    def codewords(self) -> Tensor:
        return self.embed(self.words)

    @abstractmethod
    def curvatures(self) -> Tensor:
        """c for each codebook, where the curvature is -c."""

    @abstractmethod
    def table(self, points: Tensor) -> Tensor:
        """Squared distances from points to their codebooks' codewords, [N, M, K]."""

    @abstractmethod
    def distances(self, points: Tensor, others: Tensor) -> Tensor:
        """Between whole points, [N, N'], for the loss."""

    def centroid(self, weighted_sum: Tensor) -> Tensor:
        return self.embed(weighted_sum)

    def forward(self, vectors: Tensor) -> Tensor:
        """The table of each sample's vectors. Its argmin is the code, and its least entries sum to the difficulty."""
        return self.table(self.embed(vectors))

    def quantize(self, points: Tensor, hard: bool = False) -> Tensor:
        """The centroid of each codebook, weighted towards the nearest codewords.

        `hard` gives the nearest codeword itself, as a stored code does, with the soft weights' gradient.
        """
        weights = torch.softmax(-self.table(points) / ASSIGNMENT_TEMPERATURE, dim=-1)
        if hard:
            weights = weights - weights.detach() + torch.zeros_like(weights).scatter_(-1, weights.argmax(-1, True), 1)
        return self.centroid(torch.einsum("nmk,mkd->nmd", weights, self.codewords()))

    def loss(
        self, a: Tensor, b: Tensor, temperature: float = 2, kin: Tensor | None = None, hard: bool = False
    ) -> Tensor:
        """Each view's point must pick out the other view's quantized point from the batch.

        `kin` [N, N] adds a second term: how each row should rank the other samples, as probabilities.
        """
        with torch.autocast(a.device.type, enabled=False):
            a, b = self.embed(a.to(self.words.dtype)), self.embed(b.to(self.words.dtype))
            rows = torch.arange(len(a), device=a.device)
            # The figure is for 8 codebooks: sums over more of them need a higher temperature.
            divisor = temperature * self.codebooks / 8
            total = a.new_zeros(())
            for points, others in ((a, b), (b, a)):
                logits = -self.distances(points, self.quantize(others, hard)) / divisor
                total = total + F.cross_entropy(logits, rows)
                if kin is not None:
                    total = total + F.cross_entropy(logits.masked_fill(rows[:, None] == rows, -1e4), kin)
            return total / 2

    def settle(self, vectors: Tensor) -> None:
        """Called with the samples' vectors when training has ended."""

    def measures(self, vectors: Tensor) -> dict[str, float]:
        return {}

"""What every product quantizer shares: soft assignment and the cross-view contrastive loss."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ASSIGNMENT_TEMPERATURE = 0.2  # the paper prints 5 as a divisor; the code that it follows multiplies by 5
REFERENCE_CODEBOOKS = 8  # the loss's temperature is given for so many; a sum over more needs a higher one
MASKED_LOGIT = -1e4  # not -inf, which a target of zero would turn into NaN


class Quantizer(nn.Module, ABC):
    """A product quantizer: M codebooks of K codewords, for the head's vectors [N, M, d]. A subclass is a geometry."""

    has_loss = True

    def __init__(self, codebooks: int = 8, codewords: int = 8, dimensions: int = 16) -> None:
        super().__init__()
        self.codebooks = codebooks
        self.words = self.initial_words(F.normalize(torch.randn(codebooks, codewords, dimensions), dim=-1))

    def initial_words(self, directions: Tensor) -> nn.Parameter:
        """Return the parameter that holds the codewords, from random unit vectors [M, K, d]."""
        return nn.Parameter(directions)

    def embed(self, vectors: Tensor) -> Tensor:
        """Return the vectors as points of this geometry."""
        return vectors

    def codewords(self) -> Tensor:
        """Return the codewords as points of this geometry."""
        return self.embed(self.words)

    @abstractmethod
    def curvatures(self) -> Tensor:
        """Return c for each codebook, where the curvature is -c."""

    @abstractmethod
    def table(self, points: Tensor) -> Tensor:
        """Return the squared distances from points to their codebooks' codewords, [N, M, K]."""

    @abstractmethod
    def distances(self, points: Tensor, others: Tensor) -> Tensor:
        """Return the distances between whole points, [N, N'], for the loss."""

    def centroid(self, weighted_sum: Tensor) -> Tensor:
        """Return the point that a weighted sum of codewords stands for."""
        return self.embed(weighted_sum)

    def forward(self, vectors: Tensor) -> Tensor:
        """Return each sample's table. Its argmin is the code, and its least entries sum to the difficulty."""
        return self.table(self.embed(vectors))

    def quantize(self, points: Tensor, hard: bool = False) -> Tensor:
        """Return the centroid of each codebook, weighted towards the nearest codewords.

        `hard` gives the nearest codeword itself, as a stored code does, with the soft weights' gradient.
        """
        weights = torch.softmax(-self.table(points) / ASSIGNMENT_TEMPERATURE, dim=-1)
        if hard:
            one_hot = torch.zeros_like(weights).scatter_(-1, weights.argmax(-1, keepdim=True), 1)
            weights = weights - weights.detach() + one_hot
        return self.centroid(torch.einsum("nmk,mkd->nmd", weights, self.codewords()))

    def loss(
        self, a: Tensor, b: Tensor, temperature: float = 2, soft_targets: Tensor | None = None, hard: bool = False
    ) -> Tensor:
        """Return the contrastive loss: each view's point must pick out the other view's quantized point.

        `soft_targets` [N, N] adds a second term: how each row should rank the other samples, as probabilities.
        """
        with torch.autocast(a.device.type, enabled=False):
            a, b = self.embed(a.to(self.words.dtype)), self.embed(b.to(self.words.dtype))
            rows = torch.arange(len(a), device=a.device)
            divisor = temperature * self.codebooks / REFERENCE_CODEBOOKS
            total = a.new_zeros(())
            for points, others in ((a, b), (b, a)):
                logits = -self.distances(points, self.quantize(others, hard)) / divisor
                total = total + F.cross_entropy(logits, rows)
                if soft_targets is not None:
                    without_positives = logits.masked_fill(rows[:, None] == rows, MASKED_LOGIT)
                    total = total + F.cross_entropy(without_positives, soft_targets)
            return total / 2

    def settle(self, vectors: Tensor) -> None:
        """Make any last change to the codewords, given the samples' vectors when training has ended."""

    def measures(self, vectors: Tensor) -> dict[str, float]:
        """Return figures about the trained quantizer, for the round's outcome."""
        return {}

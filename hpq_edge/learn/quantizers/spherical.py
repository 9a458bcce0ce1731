"""The control: the same quantizer on a product of unit spheres."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hpq_edge.learn.quantizers.base import Quantizer


class SphericalQuantizer(Quantizer):
    """Scales each vector and codeword to unit length, and measures the squared chord between them."""

    def curvatures(self) -> Tensor:
        return -torch.ones(self.codebooks)

    def embed(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=-1)

    def table(self, points: Tensor) -> Tensor:
        return 2 - 2 * (points.transpose(0, 1) @ self.codewords().transpose(1, 2)).transpose(0, 1)

    def distances(self, points: Tensor, others: Tensor) -> Tensor:
        return 2 * self.codebooks - 2 * points.flatten(1) @ others.flatten(1).T


METHOD = SphericalQuantizer

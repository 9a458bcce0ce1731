"""CUCL's quantizer (Cheng et al., 2023): flat codebooks, and a cosine contrastive loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hpq_edge.learn.quantizers.base import Quantizer


class EuclideanQuantizer(Quantizer):
    """Assigns by Euclidean distance, and compares whole points by their cosine."""

    def curvatures(self) -> Tensor:
        return torch.zeros(self.codebooks)

    def table(self, points: Tensor) -> Tensor:
        differences = points[:, :, None] - self.words
        return (differences * differences).sum(-1)

    def distances(self, points: Tensor, others: Tensor) -> Tensor:
        # On the scale of M unit spheres, so that one temperature serves every geometry.
        cosines = F.normalize(points.flatten(1), dim=1) @ F.normalize(others.flatten(1), dim=1).T
        return 2 * self.codebooks * (1 - cosines)


METHOD = EuclideanQuantizer

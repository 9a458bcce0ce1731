"""HPQUCL's quantizer: a product of Lorentz manifolds, each with a learned curvature."""

import math

import torch
from torch import Tensor, nn

from hpq_edge.learn import lorentz
from hpq_edge.learn.quantizers.base import Quantizer

CLIP = 1.5  # the furthest that a point lies from the origin; the exponential map has no cap of its own
CURVATURE_BOUNDS = (0.01, 10.0)  # within which the learned c is kept
INITIAL_RADIUS = 0.5  # how far from the origin the codewords start


class LorentzQuantizer(Quantizer):
    """Maps each vector onto its codebook's hyperboloid, and assigns by the squared Lorentz distance."""

    def __init__(self, codebooks: int = 8, codewords: int = 8, dimensions: int = 16) -> None:
        super().__init__(codebooks, codewords, dimensions)
        self.log_curvatures = nn.Parameter(torch.zeros(codebooks))

    def initial_words(self, directions: Tensor) -> nn.Parameter:
        # They live on the unit hyperboloid and are scaled on use, so a change of curvature leaves none off it.
        points = lorentz.expmap0(directions * INITIAL_RADIUS, torch.ones(()), CLIP)
        return lorentz.ManifoldParameter(points)

    def curvatures(self) -> Tensor:
        return self.log_curvatures.clamp(*map(math.log, CURVATURE_BOUNDS)).exp()

    def embed(self, vectors: Tensor) -> Tensor:
        return lorentz.expmap0(vectors, self.curvatures(), CLIP)

    def codewords(self) -> Tensor:
        # The lift keeps them on the manifold under an optimiser that knows nothing of it.
        return lorentz.lift(self.words) / self.curvatures().sqrt()[:, None, None]

    def table(self, points: Tensor) -> Tensor:
        products = points.transpose(0, 1) @ lorentz.flip_time(self.codewords()).transpose(1, 2)
        return lorentz.squared_distance(products.transpose(0, 1), self.curvatures()[:, None])

    def distances(self, points: Tensor, others: Tensor) -> Tensor:
        # The sum over codebooks is one matrix product, with 1/c summed likewise.
        products = points.flatten(1) @ lorentz.flip_time(others).flatten(1).T
        return lorentz.squared_distance(products, 1 / (1 / self.curvatures()).sum())

    def centroid(self, weighted_sum: Tensor) -> Tensor:
        return lorentz.centroid(weighted_sum, self.curvatures())

    def measures(self, vectors: Tensor) -> dict[str, float]:
        """Return the mean curvature and the share of clipped vectors. With all clipped, only their cosines count."""
        clipped = (vectors.norm(dim=-1) >= CLIP).float().mean()
        return {"clipped_share": clipped.item(), "mean_curvature": self.curvatures().mean().item()}


METHOD = LorentzQuantizer

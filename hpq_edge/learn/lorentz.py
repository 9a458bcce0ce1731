"""The Lorentz model of hyperbolic space with curvature -c. Points have their time coordinate first.

`c` broadcasts against a point without its last axis. Call these in float32 or better, outside autocast.
"""

import torch
from torch import Tensor, nn


class ManifoldParameter(nn.Parameter):
    """A parameter whose rows are points of the unit hyperboloid, where c is 1."""


def flip_time(x: Tensor) -> Tensor:
    """Turns the Lorentz inner product with `x` into an ordinary one."""
    return torch.cat([-x[..., :1], x[..., 1:]], dim=-1)


def inner(x: Tensor, y: Tensor) -> Tensor:
    return (flip_time(x) * y).sum(-1)


def expmap0(tangent: Tensor, c: Tensor, clip: float) -> Tensor:
    """Tangent vectors at the origin [..., d] to points [..., d+1], no further from it than `clip`."""
    root = c.sqrt()[..., None]
    norm = (tangent * tangent).sum(-1, keepdim=True).clamp_min(1e-12).sqrt()
    growth = torch.exp(root * norm.clamp_max(clip))  # cosh and sinh themselves do not export to ONNX
    cosh, sinh = (growth + 1 / growth) / 2, (growth - 1 / growth) / 2
    return torch.cat([cosh, sinh * tangent / norm], dim=-1) / root


def squared_distance(inner_product: Tensor, c: Tensor) -> Tensor:
    """The squared Lorentz distance between two points, from their inner product."""
    return -2 / c - 2 * inner_product


def centroid(weighted_sum: Tensor, c: Tensor) -> Tensor:
    """Puts a weighted sum of points back on the manifold."""
    return weighted_sum / (c * inner(weighted_sum, weighted_sum).abs()).clamp_min(1e-12).sqrt()[..., None]


def lift(x: Tensor) -> Tensor:
    """Return the points of the unit hyperboloid that have the space coordinates of `x`."""
    space = x[..., 1:]
    return torch.cat([(1 + (space * space).sum(-1, keepdim=True)).sqrt(), space], dim=-1)


def tangent_part(x: Tensor, vector: Tensor) -> Tensor:
    """Return the part of `vector` that is tangent to the unit hyperboloid at `x`."""
    return vector + inner(x, vector)[..., None] * x


def expmap(x: Tensor, tangent: Tensor) -> Tensor:
    """Return the point of the unit hyperboloid at which a geodesic from `x` along `tangent` ends."""
    length = inner(tangent, tangent).clamp_min(1e-12).sqrt()[..., None]
    return lift(length.cosh() * x + length.sinh() * tangent / length)


def transport(x: Tensor, y: Tensor, tangent: Tensor) -> Tensor:
    """Return a tangent vector at `x`, carried in parallel to `y` on the unit hyperboloid."""
    return tangent + (inner(y, tangent) / (1 - inner(x, y)))[..., None] * (x + y)

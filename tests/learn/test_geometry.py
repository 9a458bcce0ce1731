"""The Lorentz geometry against geoopt, in float64. geoopt's k is 1/c."""

import geoopt
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hpq_edge.learn import lorentz
from hpq_edge.learn.quantizers.lorentz import CLIP, LorentzQuantizer

curvatures = st.floats(0.01, 10).map(lambda c: torch.tensor(c, dtype=torch.float64))


def tangents(seed, *shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)) * 0.3


def oracle_points(tangent, c):
    return geoopt.Lorentz(1 / c).expmap0(torch.nn.functional.pad(tangent, (1, 0)))


@given(curvatures, st.integers(0, 1000))
def test_exponential_map(c, seed):
    tangent = tangents(seed, 20, 5)
    torch.testing.assert_close(lorentz.expmap0(tangent, c, clip=100), oracle_points(tangent, c))


@given(curvatures, st.integers(0, 1000))
def test_squared_distance_follows_the_geodesic(c, seed):
    x, y = oracle_points(tangents(seed, 2, 20, 5), c)
    geodesic = geoopt.Lorentz(1 / c).dist(x, y)
    expected = 2 * (torch.cosh(geodesic * c.sqrt()) - 1) / c
    torch.testing.assert_close(lorentz.squared_distance(lorentz.inner(x, y), c), expected)


@given(curvatures, st.integers(0, 1000))
def test_centroid_of_two_is_the_geodesic_midpoint(c, seed):
    x, y = oracle_points(tangents(seed, 2, 20, 5), c)
    manifold = geoopt.Lorentz(1 / c)
    torch.testing.assert_close(lorentz.centroid(x + y, c), manifold.expmap(x, manifold.logmap(x, y) / 2))


@pytest.mark.parametrize("scale", [0.0, 1e-20, 1e12])
def test_extreme_vectors_stay_finite_and_within_the_clip(scale):
    tangent = (torch.ones(3, 4) * scale).requires_grad_()
    points = lorentz.expmap0(tangent, torch.tensor(10.0), CLIP)
    points.sum().backward()
    assert tangent.grad.isfinite().all()
    assert (geoopt.Lorentz(torch.tensor(0.1).double()).dist0(points.double()) <= CLIP + 1e-4).all()


def test_quantizer_against_a_plain_reference():
    torch.manual_seed(0)
    quantizer = LorentzQuantizer(8, 5, 4).double()
    quantizer.log_curvatures.data = torch.linspace(-1, 1, 8).double()
    a, b = tangents(1, 2, 6, 8, 4)

    def by_the_paper(first, second):
        logits = torch.zeros(6, 6, dtype=torch.float64)
        for book, c in enumerate(quantizer.curvatures().detach()):
            manifold, words = geoopt.Lorentz(1 / c), quantizer.codewords()[book]

            def d2(x, y, c=c, manifold=manifold):
                return -2 / c - 2 * manifold.inner(None, x[:, None], y[None])

            total = torch.softmax(-d2(oracle_points(second[:, book], c), words) / 0.2, 1) @ words
            quantized = total / (c.sqrt() * manifold.inner(None, total, keepdim=True).abs().sqrt())
            logits -= d2(oracle_points(first[:, book], c), quantized)
        return torch.nn.functional.cross_entropy(logits / 0.5, torch.arange(6))

    torch.testing.assert_close(quantizer.loss(a, b, 0.5), (by_the_paper(a, b) + by_the_paper(b, a)) / 2)

"""The Lorentz geometry in float64, against matrix exponentials and the Poincare ball."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hpq_edge.learn import lorentz
from hpq_edge.learn.optimizers import RiemannianAdam
from hpq_edge.learn.quantizers.lorentz import CLIP, LorentzQuantizer

ONE = torch.ones((), dtype=torch.float64)
curvatures = st.floats(0.01, 10).map(lambda c: torch.tensor(c, dtype=torch.float64))


def tangents(seed, *shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)) * 0.3


def oracle_points(tangent, c):
    """The origin, moved by the boost that the tangent vector generates."""
    size = tangent.shape[-1] + 1
    generator = tangent.new_zeros(*tangent.shape[:-1], size, size)
    generator[..., 0, 1:] = generator[..., 1:, 0] = tangent * c.sqrt()
    return torch.linalg.matrix_exp(generator)[..., 0] / c.sqrt()


def oracle_distance(x, y, c):
    """The geodesic distance, measured in the Poincare ball."""
    p, q = (point[..., 1:] / (point[..., :1] + 1 / c.sqrt()) for point in (x, y))
    stretch = 2 * (p - q).square().sum(-1) / ((1 - p.square().sum(-1)) * (1 - q.square().sum(-1)))
    return torch.acosh(1 + stretch) / c.sqrt()


@given(curvatures, st.integers(0, 1000))
def test_exponential_map(c, seed):
    tangent = tangents(seed, 20, 5)
    torch.testing.assert_close(lorentz.expmap0(tangent, c, clip=100), oracle_points(tangent, c))


@given(curvatures, st.integers(0, 1000))
def test_squared_distance_follows_the_geodesic(c, seed):
    x, y = oracle_points(tangents(seed, 2, 20, 5), c)
    geodesic = oracle_distance(x, y, c)
    expected = 2 * (torch.cosh(geodesic * c.sqrt()) - 1) / c
    torch.testing.assert_close(lorentz.squared_distance(lorentz.inner(x, y), c), expected)


@given(curvatures, st.integers(0, 1000))
def test_centroid_of_two_is_the_geodesic_midpoint(c, seed):
    x, y = oracle_points(tangents(seed, 2, 20, 5), c)
    middle = lorentz.centroid(x + y, c)
    for end in (x, y):
        torch.testing.assert_close(oracle_distance(middle, end, c), oracle_distance(x, y, c) / 2)


@given(st.integers(0, 1000))
def test_transport_keeps_a_vector_tangent_and_its_length(seed):
    x, y = oracle_points(tangents(seed, 2, 20, 5), ONE)
    vector = lorentz.tangent_part(x, tangents(seed + 1, 20, 6))
    carried = lorentz.transport(x, y, vector)
    assert lorentz.inner(y, carried).abs().max() < 1e-9
    torch.testing.assert_close(lorentz.inner(carried, carried), lorentz.inner(vector, vector))


def test_riemannian_adam_walks_the_geodesic_at_its_rate():
    start, goal = oracle_points(3 * tangents(0, 2, 20, 5), ONE)
    points = lorentz.ManifoldParameter(start.clone())
    optimizer = RiemannianAdam([points], rate=0.01)
    for _ in range(30):
        optimizer.zero_grad()
        oracle_distance(points, goal, ONE).sum().backward()
        optimizer.step()
    walked = oracle_distance(start, points.detach(), ONE)
    assert walked.tolist() == pytest.approx([0.3] * 20, abs=1e-6)
    torch.testing.assert_close(walked + oracle_distance(points.detach(), goal, ONE), oracle_distance(start, goal, ONE))


def test_codewords_stay_on_their_manifolds_under_a_plain_optimizer():
    quantizer = LorentzQuantizer(8, 5, 4).double()
    quantizer.loss(*tangents(1, 2, 6, 8, 4)).backward()
    torch.optim.Adam(quantizer.parameters(), lr=0.3).step()
    words = quantizer.codewords()
    torch.testing.assert_close(lorentz.inner(words, words), -1 / quantizer.curvatures()[:, None].expand(8, 5))


@pytest.mark.parametrize("scale", [0.0, 1e-20, 1e12])
def test_extreme_vectors_stay_finite_and_within_the_clip(scale):
    tangent = (torch.ones(3, 4) * scale).requires_grad_()
    points = lorentz.expmap0(tangent, torch.tensor(10.0), CLIP)
    points.sum().backward()
    assert tangent.grad.isfinite().all()
    origin = oracle_points(torch.zeros(4).double(), 10 * ONE)
    assert (oracle_distance(points.double(), origin, 10 * ONE) <= CLIP + 1e-4).all()


def test_quantizer_against_a_plain_reference():
    torch.manual_seed(0)
    quantizer = LorentzQuantizer(8, 5, 4).double()
    quantizer.log_curvatures.data = torch.linspace(-1, 1, 8).double()
    a, b = tangents(1, 2, 6, 8, 4)
    metric = torch.diag(torch.tensor([-1.0, 1, 1, 1, 1])).double()

    def by_the_paper(first, second):
        logits = torch.zeros(6, 6, dtype=torch.float64)
        for book, c in enumerate(quantizer.curvatures().detach()):
            words = quantizer.words[book] / c.sqrt()

            def d2(x, y, c=c):
                return -2 / c - 2 * x @ metric @ y.T

            total = torch.softmax(-d2(oracle_points(second[:, book], c), words) / 0.2, 1) @ words
            quantized = total / (c.sqrt() * (total @ metric @ total.T).diag()[:, None].abs().sqrt())
            logits -= d2(oracle_points(first[:, book], c), quantized)
        return torch.nn.functional.cross_entropy(logits / 0.5, torch.arange(6))

    torch.testing.assert_close(quantizer.loss(a, b, 0.5), (by_the_paper(a, b) + by_the_paper(b, a)) / 2)

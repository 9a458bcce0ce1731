"""Each objective's loss against lightly's, and each strategy's arithmetic against a plain reference."""

import os

import pytest
import torch
import torch.nn.functional as F

from hpq_edge import methods
from hpq_edge.learn.model import frozen_copy
from hpq_edge.learn.objectives import barlow
from hpq_edge.learn.objectives.base import PROJECTION
from hpq_edge.learn.optimizers import LARS
from tests.learn.learners import small_learner

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or importing it calls home
oracle = pytest.importorskip("lightly.loss")


@pytest.fixture
def views():
    torch.manual_seed(0)
    a = torch.randn(64, PROJECTION)
    return a, a + torch.randn_like(a)


def objective(name):
    return methods.load("objectives", name)(8, 8)


def test_simsiam_and_byol(views):
    cosine = oracle.NegativeCosineSimilarity()(*views)
    torch.testing.assert_close(objective("simsiam").loss(*views), cosine)
    torch.testing.assert_close(objective("byol").loss(*views), 2 + 2 * cosine)


def test_simclr(views):
    torch.testing.assert_close(objective("simclr").loss(*views), oracle.NTXentLoss(temperature=0.2)(*views))


def test_barlow(views):
    torch.testing.assert_close(objective("barlow").loss(*views), barlow.SCALE * oracle.BarlowTwinsLoss()(*views))


def test_swav(views):
    swav = objective("swav")
    torch.testing.assert_close(swav.loss(*views), oracle.SwaVLoss()([swav.scores(view) for view in views], [])[0])


@pytest.mark.parametrize("name", ["euclidean", "spherical"])
def test_flat_quantizers(name):
    torch.manual_seed(0)
    quantizer = methods.load("quantizers", name)(8, 5, 4)
    a, b = torch.randn(2, 6, 8, 4)
    place = (lambda x: F.normalize(x, dim=-1)) if name == "spherical" else (lambda x: x)

    def one_way(first, second):
        words = place(quantizer.words)
        weights = torch.softmax(-5 * (place(second)[:, :, None] - words).square().sum(-1), -1)
        quantized = place((weights[..., None] * words).sum(2))
        cosines = F.cosine_similarity(place(first).flatten(1)[:, None], quantized.flatten(1)[None], dim=-1)
        return F.cross_entropy(16 * cosines / 2.0, torch.arange(6))

    torch.testing.assert_close(quantizer.loss(a, b, 2.0), (one_way(a, b) + one_way(b, a)) / 2)


def test_lars():
    from lightly.utils.lars import LARS as Reference

    torch.manual_seed(0)
    start, targets = torch.randn(2, 4, 3)
    ours, theirs = start.clone().requires_grad_(), start.clone().requires_grad_()
    reference = Reference([theirs], lr=0.03, momentum=0.9, weight_decay=1e-4, trust_coefficient=0.02)
    for weight, optimizer in ((ours, LARS([{"params": [ours], "lr": 0.03}])), (theirs, reference)):
        for _ in range(5):
            optimizer.zero_grad()
            (weight - targets).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def moved(name, memory=None, **chosen):
    """A strategy whose model has drifted from the previous one, with a batch and its embeddings."""
    learner = small_learner(**chosen)
    learner.mixed_precision = False
    previous = frozen_copy(learner.model)
    strategy = methods.load("strategies", name)(learner, previous, memory or {})
    with torch.no_grad():
        learner.model.head.code_layer.weight.add_(0.02 * torch.randn_like(learner.model.head.code_layer.weight))
    batch = learner.batch(learner.pool[:16])
    return strategy, batch, *learner.embed_both(learner.model, batch)


def test_distill():
    strategy, batch, a, b = moved("distill")
    old = strategy.previous(batch.a).learned
    expected = (F.normalize(a.learned) - F.normalize(old)).square().sum(1).mean() / 2
    torch.testing.assert_close(strategy.penalty(batch, a, b), strategy.weight * expected)


@pytest.mark.parametrize(
    ("name", "loss"), [("simclr", oracle.NTXentLoss(0.2)), ("simsiam", oracle.NegativeCosineSimilarity())]
)
def test_cassle_uses_the_objectives_own_loss(name, loss):
    strategy, batch, a, b = moved("cassle", objective=name)
    pairs = ((a, batch.a), (b, batch.b))
    expected = sum(loss(strategy.predictor(new.projection), strategy.previous(view).projection) for new, view in pairs)
    torch.testing.assert_close(strategy.penalty(batch, a, b), strategy.weight * expected / 2)


def test_topology_measures_the_change_of_edge_lengths():
    strategy, batch, a, b = moved("topology")
    learner = strategy.learner
    old, new = (
        F.normalize(model(learner.views.clean(learner.replay)).learned) for model in (strategy.previous, learner.model)
    )
    lengths, ends = torch.cdist(old, old).fill_diagonal_(9).topk(7, largest=False)
    expected = F.huber_loss(torch.cdist(new, new).gather(1, ends) / lengths.std(), lengths / lengths.std())
    sampled = torch.stack([strategy.penalty(batch, a, b) for _ in range(300)]).mean()
    assert sampled.item() == pytest.approx(strategy.weight * expected.item(), rel=0.1)


def test_der_keeps_the_first_outputs():
    first, *_ = moved("der")
    memory = first.remember(first.learner.replay)
    memory["outputs"] = memory["outputs"] * 2
    second, batch, a, b = moved("der", memory)
    second.learner.views.random = second.learner.views.clean
    second.learner.batch_size = 1000
    assert second.penalty(batch, a, b).item() == pytest.approx(second.weight / 4, rel=1e-3)
    torch.testing.assert_close(second.remember(second.learner.replay)["outputs"], memory["outputs"])


def test_lump_blends_with_replay():
    strategy, batch, *_ = moved("lump")
    strategy.learner.views.features.zero_()
    mixed = strategy.mix(batch)
    share = (mixed.a.sum() / batch.a.sum()).item()
    assert 0 <= share < 1
    torch.testing.assert_close(mixed.b, batch.b * share)


@pytest.mark.parametrize("sign", [1, -1])
def test_agem_projects_only_a_conflict(sign):
    strategy, *_ = moved("agem")
    parameters = strategy.learner.parameters()
    reference = {name: torch.randn_like(p) for name, p in parameters.items()}
    strategy.learner.gradients = lambda samples: reference
    for name, parameter in parameters.items():
        parameter.grad = sign * reference[name] + torch.randn_like(parameter)
    g = torch.cat([parameter.grad.flatten() for parameter in parameters.values()])
    r = torch.cat([gradient.flatten() for gradient in reference.values()])
    strategy.adjust_gradients()
    expected = g if sign > 0 else g - (g @ r) / (r @ r) * r
    torch.testing.assert_close(torch.cat([p.grad.flatten() for p in parameters.values()]), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["si", "ewc"])
def test_anchored_strategies_add_the_quadratic_penalty(name):
    key = "head.code_layer.weight"
    importance = torch.rand(128, 512)
    strategy, *_ = moved(name, {key: importance})
    weight = strategy.anchored[key]
    weight.grad = torch.zeros_like(weight)
    strategy.adjust_gradients()
    penalty = strategy.weight * (importance * (weight - strategy.previous.head.code_layer.weight).square()).sum()
    torch.testing.assert_close(weight.grad, torch.autograd.grad(penalty, weight)[0])


def test_si_credits_the_path():
    strategy, *_ = moved("si")
    key = "head.code_layer.bias"
    bias = strategy.anchored[key]
    bias.grad = torch.full_like(bias, 2.0)
    strategy.adjust_gradients()
    bias.data -= 0.1
    strategy.after_step()
    torch.testing.assert_close(strategy.remember(None)[key], torch.full_like(bias, 2 * 0.1 / (0.1**2 + 1e-3)))


def test_ewc_accumulates_squared_gradients():
    key = "head.code_layer.bias"
    strategy, *_ = moved("ewc", {key: torch.ones(128)})
    strategy.learner.gradients = lambda samples: {
        name: torch.full_like(p, 0.5) for name, p in strategy.anchored.items()
    }
    torch.testing.assert_close(
        strategy.remember(None)[key], torch.full((128,), 0.9 + 0.25 * strategy.learner.batch_size)
    )

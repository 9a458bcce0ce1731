"""What every method must do. A new file in a method folder is picked up here by itself."""

import math

import geoopt
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hpq_edge import codes, methods
from hpq_edge.learn.loop import train
from hpq_edge.learn.model import frozen_copy
from hpq_edge.learn.replay import choose_replay, fair_shares
from hpq_edge.settings import Settings
from tests.learn.learners import CLUSTERS, small_learner

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
STRATEGIES = [name for name in methods.names("strategies") if name != "none"]


def run(learner, strategies=(), steps=5):
    return train(learner, strategies, steps, math.inf, lambda done: None)


def flat(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("quantizer", methods.names("quantizers"))
@pytest.mark.parametrize("objective", methods.names("objectives"))
def test_every_pair_learns_codes_that_tell_clusters_apart(objective, quantizer, device):
    learner = small_learner(device, objective=objective, quantizer=quantizer)
    head, features = learner.model.head, learner.views.clean(torch.arange(128, device=device))

    def loss():
        torch.manual_seed(1)
        learner.set_training_mode()
        batch = learner.batch(learner.pool)
        return learner.loss(batch, *learner.embed_both(learner.model, batch)).item()

    if (objective, quantizer) != ("none", "none"):
        before = loss()
        run(learner, steps=25)
        assert loss() < before
    with torch.no_grad():
        head.eval().quantizer.settle(head(features).vectors)
        tables = head.table(features).cpu().numpy()
    nearest = (codes.distances(tables, tables.argmin(2)) + 1e9 * np.eye(128)).argmin(1)
    assert tables.min() > -1e-3
    assert (nearest % CLUSTERS == np.arange(128) % CLUSTERS).mean() > 0.9


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("images", [False, True], ids=["head", "backbone"])
@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_changes_the_second_round(name, images, device):
    results = []
    for weight in (1, 0):
        learner = small_learner(device, images)
        first = methods.load("strategies", name)(learner, None, {})
        run(learner, [first], 3)
        memory = first.remember(learner.replay)
        assert all(isinstance(value, torch.Tensor) for value in memory.values())
        second = methods.load("strategies", name)(learner, frozen_copy(learner.model), memory)
        torch.manual_seed(1)
        run(learner, [second] * weight, 3)
        results.append(flat(learner.model))
    assert results[0].isfinite().all()
    assert not torch.equal(*results)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("head", ["short", "paper"])
@pytest.mark.parametrize("objective", methods.names("objectives"))
def test_all_strategies_combine_with_each_objective(objective, head, device):
    learner = small_learner(device, images=True, objective=objective, head=head)
    previous, before = frozen_copy(learner.model), flat(learner.model.backbone)
    run(learner, [methods.load("strategies", name)(learner, previous, {}) for name in STRATEGIES], 2)
    assert flat(learner.model).isfinite().all()
    assert not torch.equal(flat(learner.model.backbone), before)
    assert torch.equal(learner.model.backbone.network.bn1.weight, previous.backbone.network.bn1.weight)


def test_codewords_stay_on_their_manifolds_while_curvatures_learn():
    learner = small_learner()
    quantizer = learner.model.head.quantizer
    run(learner, steps=40)
    assert isinstance(quantizer.words, geoopt.ManifoldParameter)
    assert (quantizer.curvatures() != 1).all()
    for words, c in zip(quantizer.codewords().detach(), quantizer.curvatures().detach(), strict=True):
        assert geoopt.Lorentz(1 / c).check_point_on_manifold(words, atol=1e-4)


def test_running_out_of_memory_shrinks_the_batch():
    learner = small_learner()

    def refuse_large_batches(module, inputs):
        if len(inputs[0]) > 40:
            raise torch.OutOfMemoryError

    learner.model.register_forward_pre_hook(refuse_large_batches)
    assert run(learner) == 5
    assert learner.batch_size == 8


@pytest.mark.parametrize("name", methods.names("selections"))
@given(sizes=st.lists(st.integers(1, 60), min_size=1, max_size=6), budget=st.integers(3, 150))
def test_every_selection_keeps_distinct_samples_within_the_budget(name, sizes, budget):
    rng, scenes = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    kept = choose_replay(
        rng.random(len(scenes)), scenes, scenes >= 0, Settings(replay=name, replay_size=budget).training, rng
    )
    assert len({sample.index for sample in kept}) == len(kept) == (0 if name == "none" else min(budget, sum(sizes)))


@pytest.mark.parametrize(("name", "strata"), [("mixed", [4, 4, 4]), ("easy", [12, 0, 0]), ("hard", [0, 0, 12])])
def test_strata_are_thirds_by_difficulty(name, strata):
    settings = Settings(replay=name, replay_size=12).training
    kept = choose_replay(np.arange(90.0), np.zeros(90), np.ones(90, bool), settings, np.random.default_rng(0))
    assert np.bincount([sample.index // 30 for sample in kept], minlength=3).tolist() == strata
    assert all(sample.stratum == ("easy", "medium", "hard")[sample.index // 30] for sample in kept)


def test_small_scenes_leave_their_share_to_the_others():
    assert fair_shares(np.array([500, 10, 500]), 110).tolist() == [50, 10, 50]

"""What every method must do. A new file in a method folder is picked up here by itself."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hpq_edge import codes, methods
from hpq_edge.learn import lorentz
from hpq_edge.learn.model import frozen_copy
from hpq_edge.learn.positives import Positives
from hpq_edge.learn.replay import choose_replay, fair_shares
from hpq_edge.learn.strategies.base import Strategy
from hpq_edge.settings import Settings
from tests.learn.learners import CLUSTERS, SAMPLES, flat_weights, small_learner, take_steps

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
STRATEGIES = [name for name in methods.names("strategies") if name != "none"]


class Probe(Strategy):
    """Runs a strategy, and notes in `acted` whether it changed a batch, the loss or a gradient.

    If `muted`, its changes are thrown away. It still draws the same random numbers, so training differs from the
    unmuted run only by what the strategy does.
    """

    def __init__(self, strategy, muted=False):
        self.strategy = strategy
        self.muted = muted
        self.acted = False  # becomes a tensor, as nothing in a step may wait for the GPU

    def parameters(self):
        return self.strategy.parameters()

    def mix(self, batch):
        mixed = self.strategy.mix(batch)
        self.acted |= (mixed.a != batch.a).any()
        return batch if self.muted else mixed

    def penalty(self, batch, a, b):
        penalty = self.strategy.penalty(batch, a, b)
        if penalty is not None and penalty.requires_grad:
            self.acted |= penalty != 0
        return None if self.muted else penalty

    def adjust_gradients(self):
        parameters = self.strategy.learner.parameters().values()
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        originals = [gradient.clone() for gradient in gradients]
        self.strategy.adjust_gradients()
        for gradient, original in zip(gradients, originals, strict=True):
            self.acted |= (gradient != original).any()
            if self.muted:
                gradient.copy_(original)

    def after_step(self):
        self.strategy.after_step()


def second_round_strategies(learner, names):
    """Train a first round with these strategies, and return them by name as the second round starts them."""
    first = {name: methods.load("strategies", name)(learner, None, {}) for name in names}
    take_steps(learner, list(first.values()), 3)
    memories = {name: strategy.remember(learner.replay) for name, strategy in first.items()}
    assert all(isinstance(value, torch.Tensor) for memory in memories.values() for value in memory.values())
    previous = frozen_copy(learner.model)
    return {name: methods.load("strategies", name)(learner, previous, memories[name]) for name in names}


def set_pool_against_replay(learner):
    """Pair each pool sample with one of another cluster, so that learning the pool harms the replay samples."""
    candidates = learner.positives.candidates.clone()
    candidates[learner.pool] = learner.pool.roll(1)[:, None]
    learner.positives = Positives(candidates)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("quantizer", methods.names("quantizers"))
@pytest.mark.parametrize("objective", methods.names("objectives"))
def test_every_pair_learns_codes_that_tell_clusters_apart(objective, quantizer, device):
    learner = small_learner(device, objective=objective, quantizer=quantizer)
    head = learner.model.head
    features = learner.views.clean(torch.arange(SAMPLES, device=device))

    def loss():
        torch.manual_seed(1)
        learner.set_training_mode()
        batch = learner.batch(learner.pool)
        return learner.loss(batch, *learner.embed_both(learner.model, batch)).item()

    if (objective, quantizer) != ("none", "none"):
        before = loss()
        take_steps(learner, [], 25)
        assert loss() < before
    with torch.no_grad():
        head.eval().quantizer.settle(head(features).vectors)
        tables = head.table(features).cpu().numpy()
    nearest = (codes.distances(tables, tables.argmin(2)) + 1e9 * np.eye(SAMPLES)).argmin(1)
    assert tables.min() > -1e-3
    assert (nearest % CLUSTERS == np.arange(SAMPLES) % CLUSTERS).mean() > 0.9


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("images", [False, True], ids=["head", "backbone"])
@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_changes_the_second_round(name, images, device):
    def weights_after_second_round(muted):
        learner = small_learner(device, images, replay_ratio=0)
        strategy = second_round_strategies(learner, [name])[name]
        set_pool_against_replay(learner)
        take_steps(learner, [Probe(strategy, muted)], 6)
        return flat_weights(learner.model)

    muted = weights_after_second_round(muted=True)
    noise = (weights_after_second_round(muted=True) - muted).norm()  # zero on a CPU
    effect = (weights_after_second_round(muted=False) - muted).norm()
    assert effect.isfinite()
    assert effect > noise


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("head", ["short", "paper"])
@pytest.mark.parametrize("objective", methods.names("objectives"))
def test_all_strategies_combine_with_each_objective(objective, head, device):
    learner = small_learner(device, images=True, objective=objective, head=head)
    probes = {name: Probe(strategy) for name, strategy in second_round_strategies(learner, STRATEGIES).items()}
    before = frozen_copy(learner.model).backbone
    take_steps(learner, list(probes.values()), 2)

    idle = {name for name, probe in probes.items() if not probe.acted}
    assert idle <= {"agem"}  # which acts only on a step that conflicts with the replay buffer
    assert flat_weights(learner.model).isfinite().all()
    backbone = learner.model.backbone
    assert not torch.equal(flat_weights(backbone), flat_weights(before))
    assert torch.equal(backbone.network.bn1.weight, before.network.bn1.weight), "the first stage is frozen"


def test_codewords_stay_on_their_manifolds_while_curvatures_learn():
    learner = small_learner()
    quantizer = learner.model.head.quantizer
    take_steps(learner, [], 40)
    assert (quantizer.curvatures() != 1).all()
    torch.testing.assert_close(lorentz.inner(quantizer.words, quantizer.words), -torch.ones(quantizer.words.shape[:2]))


def test_running_out_of_memory_shrinks_the_batch():
    learner = small_learner()

    def refuse_large_batches(module, inputs):
        if len(inputs[0]) > 40:
            raise torch.OutOfMemoryError

    learner.model.register_forward_pre_hook(refuse_large_batches)
    assert take_steps(learner, [], 5) == 5
    assert learner.batch_size == 8


@pytest.mark.parametrize("name", methods.names("selections"))
@given(sizes=st.lists(st.integers(1, 60), min_size=1, max_size=6), budget=st.integers(3, 150))
def test_every_selection_keeps_distinct_samples_within_the_budget(name, sizes, budget):
    rng = np.random.default_rng(0)
    scenes = np.repeat(np.arange(len(sizes)), sizes)
    settings = Settings(replay=name, replay_size=budget).training
    kept = choose_replay(rng.random(len(scenes)), scenes, np.ones(len(scenes), bool), settings, rng)
    assert len({sample.index for sample in kept}) == len(kept)
    assert len(kept) == (0 if name == "none" else min(budget, sum(sizes)))


@pytest.mark.parametrize(("name", "strata"), [("mixed", [4, 4, 4]), ("easy", [12, 0, 0]), ("hard", [0, 0, 12])])
def test_strata_are_thirds_by_difficulty(name, strata):
    settings = Settings(replay=name, replay_size=12).training
    kept = choose_replay(np.arange(90.0), np.zeros(90), np.ones(90, bool), settings, np.random.default_rng(0))
    assert np.bincount([sample.index // 30 for sample in kept], minlength=3).tolist() == strata
    assert all(sample.stratum == ("easy", "medium", "hard")[sample.index // 30] for sample in kept)


def test_small_scenes_leave_their_share_to_the_others():
    assert fair_shares(np.array([500, 10, 500]), 110).tolist() == [50, 10, 50]

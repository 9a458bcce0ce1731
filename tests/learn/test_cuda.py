"""What only a GPU can show. The conformance suite runs there too."""

import gc
import math

import pytest
import torch

from hpq_edge import bundle, methods
from hpq_edge.learn.cuda_graph import WARM_UP_STEPS
from hpq_edge.learn.loop import train
from hpq_edge.learn.model import frozen_copy
from testbed.rounds import run_round, samples
from tests.learn.learners import small_learner, take_steps

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_auto_scope_trains_the_backbone(small_first, tmp_path):
    outcome, candidate = run_round(tmp_path, small_first, samples(120), scope="auto", epochs=3, gate=False)
    assert outcome.measures["backbone_steps"] == 3
    assert bundle.read_manifest(candidate).backbone_sha256 != bundle.read_manifest(small_first).backbone_sha256


@pytest.mark.parametrize("optimizer", ["adamw", "lars"])
@pytest.mark.parametrize("objective", methods.names("objectives"))
def test_no_step_waits_for_the_gpu(objective, optimizer, caplog):
    learner = small_learner("cuda", images=True, objective=objective, optimizer=optimizer)
    previous = frozen_copy(learner.model)
    strategies = [methods.load("strategies", name)(learner, previous, {}) for name in methods.names("strategies")]
    taken = []

    def watch(done):
        taken.append(done)
        if len(taken) > WARM_UP_STEPS:  # recording the graph waits, once
            torch.cuda.set_sync_debug_mode("error")

    try:
        assert train(learner, strategies, 15, math.inf, watch) == 15
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not caplog.records


def test_a_really_full_gpu_shrinks_the_batch():
    learner = small_learner("cuda", images=True, backbone="resnet50", frozen_stages=0)
    learner.views.images = learner.views.images.repeat(1, 8, 8, 1)
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2.5e9) / torch.cuda.mem_get_info()[1])
    try:
        assert take_steps(learner, [], 6) == 6
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert learner.batch_size < 32

"""Whole rounds, and the parts of one that are not methods."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from hpq_edge import bundle
from hpq_edge.encoder import Encoder
from hpq_edge.images import to_jpeg
from hpq_edge.job import Sample
from hpq_edge.learn import budget, gate
from hpq_edge.learn.duplicates import distinct
from hpq_edge.learn.material import read_material, split_material
from hpq_edge.learn.mixed_precision import slow_convolutions_in_float32
from hpq_edge.learn.positives import find_positives
from hpq_edge.settings import Settings
from testbed.media import pictures
from testbed.rounds import run_round, samples


@pytest.fixture(scope="module")
def trained(small_first, tmp_path_factory):
    """The outcome and the candidate of a first head round, with two strategies that leave memories."""
    return run_round(tmp_path_factory.mktemp("round"), small_first, samples(120), strategy=["ewc", "der"])


def changed(before, after, prefix):
    """Return whether two generations differ in any weight whose name starts with the prefix."""
    old, new = (load_file(folder / bundle.WEIGHTS) for folder in (before, after))
    return any(not np.array_equal(old[name], new[name]) for name in old if name.startswith(prefix))


def test_a_head_round_improves_the_codes_and_leaves_the_backbone(small_first, trained):
    outcome, candidate = trained
    assert outcome.accepted
    assert outcome.measures["code_precision"] > outcome.measures["live_code_precision"]
    assert {kept.stratum for kept in outcome.kept} == {"easy", "medium", "hard"}
    assert changed(small_first, candidate, "head.")
    assert not changed(small_first, candidate, "backbone.")
    assert bundle.read_manifest(candidate).backbone_sha256 == bundle.read_manifest(small_first).backbone_sha256


def test_a_backbone_round_with_replay_moves_only_the_later_stages(trained, tmp_path):
    material = samples(60, 1) + samples(40, replay=True)
    outcome, candidate = run_round(tmp_path, trained[1], material, scope="backbone", epochs=2, strategy=["si"])
    assert outcome.accepted, outcome.reason
    assert changed(trained[1], candidate, "backbone.network.blocks.3")
    assert not changed(trained[1], candidate, "backbone.network.blocks.1")
    owners = {name.split("/")[0] for name in load_file(candidate / bundle.MEMORY)}
    assert owners == {"ewc.head", "der.head", "si.backbone"}


def test_a_strategys_memory_reaches_the_next_round(trained, tmp_path):
    def drift(name, **chosen):
        _, candidate = run_round(tmp_path / name, trained[1], samples(60, 1), gate=False, **chosen)
        old, new = (load_file(folder / bundle.WEIGHTS)["head.code_layer.weight"] for folder in (trained[1], candidate))
        return np.abs(new - old).mean()

    assert drift("held", strategy="ewc", strategy_weight=1000) < drift("free") / 2


@pytest.mark.parametrize(
    "chosen",
    [
        {"codebooks": 3, "codewords": 256},
        {"codebooks": 0, "objective": "barlow"},
        {"quantizer": "spherical", "objective": "byol", "head": "paper"},
        {"quantizer": "euclidean", "objective": "swav", "positives": "frames"},
    ],
    ids=str,
)
def test_other_models_train_and_export(small_first, tmp_path, chosen):
    _, candidate = run_round(tmp_path, small_first, samples(33), gate=False, head_steps=5, **chosen)
    model = Settings(chosen).model()
    encoding = Encoder(candidate).encode(pictures(3))
    assert encoding.table.shape == (3, model.codebooks, model.codewords)
    assert (encoding.code == encoding.table.argmin(2)).all()


def test_a_round_that_diverges_is_refused(small_first, tmp_path):
    outcome, candidate = run_round(tmp_path, small_first, samples(40), head_rate=1e30)
    assert not outcome.accepted
    assert not candidate.exists()


def test_a_round_on_dark_noise_is_refused(small_first, tmp_path):
    noise = np.random.default_rng(0).normal(12, 8, (40, 64, 64, 3)).clip(0).astype(np.uint8)
    outcome, _ = run_round(tmp_path, small_first, [Sample(image=to_jpeg(image), scene=0) for image in noise])
    assert not outcome.accepted
    assert "noise" in outcome.reason


def test_the_gate_refuses_each_kind_of_bad_candidate():
    rng = np.random.default_rng(0)
    features = np.repeat(rng.normal(size=(20, 32)), 10, 0) + 0.3 * rng.normal(size=(200, 32))
    good = gate.Outputs(features, (features @ rng.normal(size=(32, 64))).reshape(200, 8, 8))

    def verdict(**changes):
        return gate.judge(good._replace(**changes), good, np.arange(0, 200, 5), features)

    assert verdict().accepted
    assert "collapsed" in verdict(tables=np.broadcast_to(good.tables[0], good.tables.shape)).reason
    assert "finite" in verdict(tables=good.tables * np.nan).reason
    assert not verdict(tables=rng.random(good.tables.shape)).accepted
    assert not verdict(features=rng.random(features.shape)).accepted


def test_small_losses_cannot_add_up_in_the_codes_or_in_the_backbone():
    rng = np.random.default_rng(0)
    first = np.repeat(rng.normal(size=(50, 32)), 12, 0) + 0.7 * rng.normal(size=(600, 32))
    codewords, queries = first[:256].reshape(32, 8, 32), np.arange(200)

    def outputs(features, noise=0):
        return gate.Outputs(features, -np.einsum("nd,mkd->nmk", features + noise, codewords))

    def first_refusal(step, anchor):
        """Each candidate is a little worse than the last. Returns why one is refused, and by then it must be."""
        live = step(0)
        for number in range(1, 80):
            verdict = gate.judge(candidate := step(number), live, queries, live.features, anchor=anchor)
            if not verdict.accepted:
                return verdict.reason
            live = candidate
        return "none is refused"

    noise = 0.04 * rng.normal(size=first.shape)
    assert "floor" in first_refusal(lambda number: outputs(first, number * noise), None)
    anchor = gate.Anchor(np.arange(600), first)

    def drifting(number):
        """Its codes are as good as ever, so only the features can give it away."""
        return outputs(first)._replace(features=first + number * noise)

    assert "drifted" in first_refusal(drifting, anchor)
    assert "drifted" not in first_refusal(drifting, None)


@pytest.mark.parametrize("count", [16, 40, 400])
def test_even_a_small_pool_holds_the_gates_queries_out(count):
    rng, cpu = np.random.default_rng(0), torch.device("cpu")
    material = read_material(samples(count), 64, budget.Budget(0, None, lambda *_: None), rng, cpu)
    split = split_material(material, Settings().training, "head", rng, cpu)
    assert len(split.queries) >= count / 10
    assert sorted([*split.queries, *split.pool.tolist()]) == list(range(count))


def test_thumbnails_train_unless_they_repeat_a_sample_and_never_join_the_replay_buffer(small_first, tmp_path):
    def thumbnails(scene):
        return [Sample(image=to_jpeg(image, 80), scene=0, archived=True) for image in pictures(30, scene, step=15)]

    pool = [Sample(image=to_jpeg(image), scene=1) for image in pictures(30, step=15)]
    outcome, _ = run_round(tmp_path, small_first, thumbnails(0) + thumbnails(1) + pool, gate=False)
    assert 60 <= outcome.measures["samples"] <= 62  # compression can hide a repeat
    assert sorted(kept.index for kept in outcome.kept) == list(range(60, 90))


def test_positives_come_from_video_time_and_never_from_order():
    times = [None, None, 10.0, 30.0, 10.2]
    material = [Sample(image=b"", scene=0, video_time=time) for time in times]
    found = find_positives(torch.eye(5), material, torch.arange(5), Settings(positives="frames").training)
    others = [set(row) - {index} for index, row in enumerate(found.candidates.tolist())]
    assert others == [set(), set(), {4}, set(), {2}]


def test_held_out_samples_are_nobodys_positive():
    space = torch.randn(100, 8)
    material = [Sample(image=b"", scene=0, video_time=n / 10) for n in range(100)]
    among = torch.arange(0, 100, 2)
    assert (find_positives(space, material, among, Settings().training).candidates[among] % 2 == 0).all()


@pytest.mark.parametrize(
    ("kernel", "stride", "groups", "is_slow"), [(3, 2, 4, True), (5, 1, 4, True), (3, 1, 4, False), (5, 2, 1, False)]
)
def test_only_slow_convolutions_leave_bfloat16_and_only_for_a_while(kernel, stride, groups, is_slow):
    convolution = torch.nn.Conv2d(4, 4, kernel, stride, groups=groups)
    inputs = torch.rand(2, 4, 8, 8)
    in_float32 = convolution(inputs)
    with torch.autocast("cpu", torch.bfloat16):
        in_bfloat16 = convolution(inputs)
        with slow_convolutions_in_float32(convolution):
            torch.testing.assert_close(convolution(inputs), in_float32 if is_slow else in_bfloat16)
        assert convolution(inputs).dtype == torch.bfloat16


def test_a_round_that_is_out_of_time_takes_part_of_the_pool_and_all_of_the_replay_buffer(
    trained, tmp_path, monkeypatch
):
    monkeypatch.setattr(budget.Budget, "left", lambda self: 1e-6)
    monkeypatch.setattr("hpq_edge.learn.material.MIN_POOL_UNDER_BUDGET", 20)
    material = samples(140, 1) + samples(20, replay=True)
    outcome, _ = run_round(tmp_path, trained[1], material, gate=False)
    assert outcome.measures["samples"] == 64
    kept = [kept.index for kept in outcome.kept]
    assert sum(index >= 140 for index in kept) == 20
    assert max(index for index in kept if index < 140) > 100


def test_near_duplicates_are_kept_out_of_the_replay_buffer():
    images = np.array(pictures(30, step=15))
    both = np.concatenate([images, (0.95 * images).astype(np.uint8)])
    assert distinct(both, np.arange(60)).tolist() == [True] * 30 + [False] * 30
    assert distinct(both, np.roll(np.arange(60), 40)).tolist() == [False] * 20 + [True] * 30 + [False] * 10

"""The teacher: what its losses do to a backbone, and how it takes part in a round."""

import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from hpq_edge import bundle
from hpq_edge.learn import teacher
from hpq_edge.learn.teacher_losses import TeacherRanking, TeacherRegression
from hpq_edge.retrieval import directions
from testbed.rounds import run_round, samples
from tests.learn.learners import CLUSTERS, SAMPLES, small_learner, take_steps

TINY_TEACHER = "test_resnet"


def teacher_round(folder, parent, material, teacher_seed=0, **chosen):
    """Run a short backbone round with a tiny teacher whose weights are random, by that seed.

    Neighbours are not among the positives, so only the teacher's losses can carry its features to the backbone.
    """
    folder.mkdir()
    torch.manual_seed(teacher_seed)
    save_file(timm.create_model(TINY_TEACHER).state_dict(), folder / "teacher.safetensors")
    settings = {
        "scope": "backbone",
        "epochs": 2,
        "head_steps": 4,
        "gate": False,
        "device": "cpu",  # where one seed always gives the same weights
        "positives": "augmentation",
        "teacher": TINY_TEACHER,
        "teacher_weights": str(folder / "teacher.safetensors"),
    }
    return run_round(folder / "round", parent, material, **settings, **chosen)


def backbone_of(generation):
    return bundle.read_manifest(generation).backbone_sha256


@pytest.mark.parametrize("loss", ["regression", "ranking"])
def test_a_teachers_loss_draws_together_what_the_teacher_finds_alike(loss):
    """Two teachers pair the clusters up differently. Each one's student must follow it rather than the other."""
    everything = torch.arange(SAMPLES)
    clusters = everything % CLUSTERS
    groupings = [clusters % (CLUSTERS // 2), clusters // 2]

    def student_features(groups):
        learner = small_learner(images=True, backbone_rate=0.05)
        targets = torch.from_numpy(directions(F.one_hot(groups).float().numpy()))
        images = learner.views.clean(everything)
        if loss == "regression":
            strategy = TeacherRegression(learner, targets, learner.model.backbone(images).detach())
        else:
            strategy = TeacherRanking(learner, targets)
        take_steps(learner, [strategy], 30)
        features = learner.model.backbone(images).detach()
        return F.normalize(features - features.mean(0), dim=1)

    def mean_cosine_within(groups, features):
        return (features @ features.T)[groups[:, None] == groups].mean()

    students = [student_features(groups) for groups in groupings]
    for groups, student, other_student in zip(groupings, students, reversed(students), strict=True):
        assert mean_cosine_within(groups, student) > mean_cosine_within(groups, other_student) + 0.1


def test_the_backbone_that_a_round_trains_depends_on_the_teachers_weights(small_first, tmp_path):
    _, first = teacher_round(tmp_path / "first", small_first, samples(40))
    _, same_teacher = teacher_round(tmp_path / "same", small_first, samples(40))
    _, other_teacher = teacher_round(tmp_path / "other", small_first, samples(40), teacher_seed=1)
    assert backbone_of(same_teacher) == backbone_of(first)
    assert backbone_of(other_teacher) != backbone_of(first)


@pytest.fixture(scope="module")
def after_one_round(small_first, tmp_path_factory):
    """A generation that a teacher trained, and its next round's samples: 30 new ones and its replay buffer."""
    outcome, generation = teacher_round(tmp_path_factory.mktemp("teacher") / "first", small_first, samples(40))
    as_replay = samples(40, replay=True)
    return generation, samples(30, 1) + [as_replay[kept.index] for kept in outcome.kept]


def test_the_teacher_sees_a_replay_image_only_once(after_one_round, tmp_path, monkeypatch):
    batch_sizes = []
    in_batches = teacher.in_batches

    def counting(function, indices, batch):
        batch_sizes.append(len(indices))
        return in_batches(function, indices, batch)

    monkeypatch.setattr(teacher, "in_batches", counting)
    generation, material = after_one_round
    teacher_round(tmp_path / "second", generation, material)
    assert len(material) > 30
    assert sum(batch_sizes) == 30


def test_with_a_teacher_the_strategy_auto_is_its_ranking_and_not_der(after_one_round, tmp_path):
    _, auto = teacher_round(tmp_path / "auto", *after_one_round)
    _, weightless = teacher_round(tmp_path / "weightless", *after_one_round, strategy_weight=0)
    assert not any(name.startswith("der.backbone") for name in load_file(auto / bundle.MEMORY))
    assert backbone_of(auto) != backbone_of(weightless)


@pytest.mark.parametrize(("thumbnails", "is_held"), [(0, True), (60, False)])
def test_the_head_is_held_to_its_old_outputs_unless_the_archive_teaches_it_anew(
    after_one_round, tmp_path, thumbnails, is_held
):
    generation, material = after_one_round
    _, candidate = teacher_round(tmp_path / "next", generation, material + samples(thumbnails, 2, archived=True))
    before, after = (
        dict(zip(memory["der.head/keys"].tolist(), memory["der.head/outputs"].tolist(), strict=True))
        for memory in (load_file(folder / bundle.MEMORY) for folder in (generation, candidate))
    )
    assert {before[key] == after[key] for key in before.keys() & after.keys()} == {is_held}


def test_a_round_goes_on_without_a_default_teacher_that_cannot_be_had(small_first, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(teacher, "DEFAULT", "no_such_model")
    outcome, _ = run_round(tmp_path, small_first, samples(40), scope="backbone", epochs=2, teacher="auto")
    assert outcome.measures["backbone_steps"] == 2
    assert "trains without one" in caplog.text

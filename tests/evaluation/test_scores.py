"""The measures, on cases that can be worked out by hand."""

import numpy as np
import pytest

from hpq_edge.evaluation import scores


def test_acc_maa_and_bwt():
    assert scores.summarise([[90], [80, 70], [60, 64, 50]]) == pytest.approx(
        {"acc": 58, "maa": (90 + 75 + 58) / 3, "bwt": -18}
    )


def test_mean_average_precision():
    ranked, stored = np.array([[0, 1, 2], [1, 1, 1]]), np.array([5, 6, 5])
    assert scores.mean_average_precision(ranked, np.array([5, 5]), stored) == pytest.approx(100 * (1 + 2 / 3) / 2 / 2)


def test_one_near_neighbour_outvotes_many_far_ones():
    stored, labels = np.array([[1.0, 0]] + [[0, 1.0]] * 50), np.array([0] + [1] * 50)
    assert scores.knn_accuracy(scores.by_cosine(np.array([[1.0, 0.1]]), stored), np.array([0]), labels) == 100


def test_the_probe_learns_a_linear_rule_and_no_more():
    features = np.random.default_rng(0).normal(size=(600, 8)).astype(np.float32)
    linear, parity = (features[:, 0] > 0).astype(int), (features[:, 0] * features[:, 1] > 0).astype(int)
    assert scores.linear_probe(features[:200], linear[:200], features[200:], linear[200:]) > 93
    assert scores.linear_probe(features[:200], parity[:200], features[200:], parity[200:]) < 70

"""The measures of an evaluation, in per cent. Test images are the queries, and training images are stored."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

from hpq_edge import codes
from hpq_edge.retrieval import unit

Distances = Callable[[slice], np.ndarray]  # from a slice of the queries to every stored image
VOTERS = 100  # the k of kNN accuracy, as in the paper
VOTE_TEMPERATURE = 0.1  # lower gives the nearest voters more weight
QUERIES_AT_ONCE = 256  # bounds the memory of the distances
MAX_DEPTH = 1000  # the most results that mAP looks at by default
PROBE_ITERATIONS = 40  # of L-BFGS
PROBE_PENALTY = 10  # on the probe's squared weights, against the loss summed over the images


def by_cosine(queries: np.ndarray, stored: np.ndarray) -> Distances:
    """Return the cosine distances between the queries' features and the stored ones."""
    queries, stored = unit(queries), unit(stored)
    return lambda rows: 1 - queries[rows] @ stored.T


def by_code(tables: np.ndarray, stored: np.ndarray) -> Distances:
    """Return the distances from the queries' tables to stored codes.

    They are scaled like cosine distances: 0 for the query's own code, and 1 for a random one.
    """
    tables = tables - tables.min(2, keepdims=True)
    tables = tables / np.maximum(tables.mean(2).sum(1), 1e-12)[:, None, None]
    return lambda rows: codes.distances(tables[rows], stored)


def nearest(distances: Distances, queries: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and the indices of each query's `count` nearest stored images.

    Shuffle the stored images first, as ties must not follow the labels.
    """
    found = []
    for start in range(0, queries, QUERIES_AT_ONCE):
        part = torch.from_numpy(distances(slice(start, start + QUERIES_AT_ONCE)))
        found.append(part.topk(min(count, part.shape[1]), largest=False))
    return torch.cat([top.values for top in found]).numpy(), torch.cat([top.indices for top in found]).numpy()


def knn_accuracy(distances: Distances, labels: np.ndarray, stored_labels: np.ndarray) -> float:
    """Return the accuracy of a vote among each query's nearest stored images, weighted by their nearness."""
    near, indices = nearest(distances, len(labels), VOTERS)
    votes = np.zeros((len(labels), max(labels.max(), stored_labels.max()) + 1))
    np.add.at(votes, (np.arange(len(labels))[:, None], stored_labels[indices]), np.exp(-near / VOTE_TEMPERATURE))
    return float(100 * (votes.argmax(1) == labels).mean())


def retrieval_depth(stored_labels: np.ndarray) -> int:
    """Return how many results mAP looks at by default: as many as the smallest class has images."""
    _, class_sizes = np.unique(stored_labels, return_counts=True)
    return min(MAX_DEPTH, int(class_sizes.min()))


def mean_average_precision(ranked: np.ndarray, labels: np.ndarray, stored_labels: np.ndarray) -> float:
    """Return the mAP of rankings [queries, depth]. As is usual for hashing, only the hits within each count."""
    hits = stored_labels[ranked] == labels[:, None]
    precision = hits.cumsum(1) / np.arange(1, ranked.shape[1] + 1)
    return float(100 * ((precision * hits).sum(1) / hits.sum(1).clip(1)).mean())


def linear_probe(features: np.ndarray, labels: np.ndarray, stored: np.ndarray, stored_labels: np.ndarray) -> float:
    """Return the accuracy of a logistic regression over all classes, fitted to the standardised stored features."""
    mean = stored.mean(0)
    scale = max(float(stored.std()), 1e-9)
    inputs = torch.from_numpy((stored - mean) / scale)
    targets = torch.from_numpy(stored_labels)
    weight = torch.zeros(int(targets.max()) + 1, inputs.shape[1], requires_grad=True)
    bias = torch.zeros(len(weight), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=PROBE_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(F.linear(inputs, weight, bias), targets)
        value = value + PROBE_PENALTY / len(inputs) * weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    guesses = F.linear(torch.from_numpy((features - mean) / scale), weight, bias).argmax(1).numpy()
    return float(100 * (guesses == labels).mean())


def summarise(matrix: list[list[float]]) -> dict[str, float]:
    """Return the final accuracy (ACC), the mean of the accuracies along the way (MAA) and backward transfer (BWT).

    `matrix[t][i]` is the accuracy on task i after task t, for i up to t.
    """
    last = matrix[-1]
    changes = [last[task] - matrix[task][task] for task in range(len(matrix) - 1)]
    return {
        "acc": float(np.mean(last)),
        "maa": float(np.mean([np.mean(row) for row in matrix])),
        "bwt": float(np.mean(changes)) if changes else 0.0,
    }

"""The measures, in per cent. A `Distances` gives, for some test images, their distances to the training images."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

from hpq_edge import codes
from hpq_edge.retrieval import unit

Distances = Callable[[slice], np.ndarray]
VOTERS = 100
VOTE_TEMPERATURE = 0.1
QUERIES_AT_ONCE = 256


def by_cosine(queries: np.ndarray, stored: np.ndarray) -> Distances:
    queries, stored = unit(queries), unit(stored)
    return lambda rows: 1 - queries[rows] @ stored.T


def by_code(tables: np.ndarray, stored: np.ndarray) -> Distances:
    """Scaled like a cosine distance: 0 for the query's own code, and 1 for a random one."""
    tables = tables - tables.min(2, keepdims=True)
    tables = tables / np.maximum(tables.mean(2).sum(1), 1e-12)[:, None, None]
    return lambda rows: codes.distances(tables[rows], stored)


def nearest(distances: Distances, queries: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances and indices of the nearest. Shuffle the stored images, as ties must not follow the labels."""
    found = []
    for start in range(0, queries, QUERIES_AT_ONCE):
        part = torch.from_numpy(distances(slice(start, start + QUERIES_AT_ONCE)))
        found.append(part.topk(min(count, part.shape[1]), largest=False))
    return torch.cat([f.values for f in found]).numpy(), torch.cat([f.indices for f in found]).numpy()


def knn_accuracy(distances: Distances, labels: np.ndarray, stored_labels: np.ndarray) -> float:
    """The paper's: 100 neighbours, each voting with exp(similarity / 0.1)."""
    near, indices = nearest(distances, len(labels), VOTERS)
    votes = np.zeros((len(labels), max(labels.max(), stored_labels.max()) + 1))
    np.add.at(votes, (np.arange(len(labels))[:, None], stored_labels[indices]), np.exp(-near / VOTE_TEMPERATURE))
    return float(100 * (votes.argmax(1) == labels).mean())


def retrieval_depth(stored_labels: np.ndarray) -> int:
    """How deep mAP looks: the size of the smallest class, within 1,000."""
    return int(min(1000, np.unique(stored_labels, return_counts=True)[1].min()))


def mean_average_precision(ranked: np.ndarray, labels: np.ndarray, stored_labels: np.ndarray) -> float:
    """Over the hits within each ranking, as is usual for hashing."""
    hits = stored_labels[ranked] == labels[:, None]
    precision = hits.cumsum(1) / np.arange(1, ranked.shape[1] + 1)
    return float(100 * ((precision * hits).sum(1) / hits.sum(1).clip(1)).mean())


def linear_probe(features: np.ndarray, labels: np.ndarray, stored: np.ndarray, stored_labels: np.ndarray) -> float:
    """Logistic regression over all classes, on standardised features."""
    mean, scale = stored.mean(0), max(float(stored.std()), 1e-9)
    inputs, targets = torch.from_numpy((stored - mean) / scale), torch.from_numpy(stored_labels)
    weight = torch.zeros(int(targets.max()) + 1, inputs.shape[1], requires_grad=True)
    bias = torch.zeros(len(weight), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(F.linear(inputs, weight, bias), targets) + 10 / len(inputs) * weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    guesses = F.linear(torch.from_numpy((features - mean) / scale), weight, bias).argmax(1).numpy()
    return float(100 * (guesses == labels).mean())


def summarise(matrix: list[list[float]]) -> dict[str, float]:
    """`matrix[t][i]` is the accuracy on task i after task t, for i up to t."""
    last = matrix[-1]
    changes = [last[task] - matrix[task][task] for task in range(len(matrix) - 1)]
    return {
        "acc": float(np.mean(last)),
        "maa": float(np.mean([np.mean(row) for row in matrix])),
        "bwt": float(np.mean(changes)) if changes else 0.0,
    }

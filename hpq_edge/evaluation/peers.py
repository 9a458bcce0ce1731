"""The faiss baseline: its indexes on the frozen backbone's features, with as many bits as our codes."""

import math
from typing import Any

import faiss
import numpy as np

from hpq_edge.retrieval import unit

PQ_BITS = 4  # of each of the product quantizer's codebooks
PQ_DIMENSIONS = 8  # that PCA keeps for each of those codebooks
RQ_BITS = 8  # of each of the residual quantizer's codebooks
RQ_DIMENSIONS = 64  # that PCA keeps for it
METRICS = {"L2": faiss.METRIC_L2, "inner product": faiss.METRIC_INNER_PRODUCT}  # the better differs from set to set


def faiss_rankings(
    queries: np.ndarray, stored: np.ndarray, bits: int, depth: int, trained_on: Any = slice(None)
) -> dict[str, np.ndarray]:
    """Return, for each index that suits the data, every query's `depth` nearest stored features.

    The indexes are trained on `stored[trained_on]`.
    """
    centre = unit(stored[trained_on]).mean(0)
    queries = unit(unit(queries) - centre)
    stored = unit(unit(stored) - centre)
    rankings = {}
    for recipe in _recipes(bits, *stored.shape):
        index: Any = faiss.index_factory(stored.shape[1], recipe)
        inner: Any = faiss.downcast_index(index.index)
        clustering = inner.pq.cp if hasattr(inner, "pq") else inner.rq.cp
        clustering.min_points_per_centroid = 1  # silences a warning for each codebook
        index.train(stored[trained_on])
        index.add(stored)
        for name, metric in METRICS.items():
            inner.metric_type = metric
            rankings[f"{recipe}, {name}"] = index.search(queries, depth)[1]
    return rankings


def _recipes(bits: int, samples: int, width: int) -> list[str]:
    """Return the factory strings of the indexes that can be trained on so many features of that width."""
    pq_codebooks = math.ceil(bits / PQ_BITS)
    pq_width = PQ_DIMENSIONS * pq_codebooks
    if width < max(RQ_DIMENSIONS, pq_width):
        return []
    recipes = []
    if samples >= max(2**PQ_BITS, pq_width):
        recipes.append(f"PCA{pq_width},RR{pq_width},PQ{pq_codebooks}x{PQ_BITS}np")
    if samples >= 2**RQ_BITS and bits % RQ_BITS == 0:
        recipes.append(f"PCA{RQ_DIMENSIONS},RQ{bits // RQ_BITS}x{RQ_BITS}")
    return recipes

"""faiss on the frozen backbone's features, with as many bits as our codes."""

import math
from typing import Any

import faiss
import numpy as np

from hpq_edge.retrieval import unit


def faiss_rankings(
    queries: np.ndarray, stored: np.ndarray, bits: int, depth: int, trained_on: Any = slice(None)
) -> dict[str, np.ndarray]:
    """For each index that suits so few samples, the ranking of the stored images for each query."""
    centre = unit(stored[trained_on]).mean(0)
    queries, stored = (unit(unit(part) - centre) for part in (queries, stored))
    nibbles, rankings = math.ceil(bits / 4), {}
    recipes = {f"PCA{8 * nibbles},RR{8 * nibbles},PQ{nibbles}x4np": max(16, 8 * nibbles)}
    if bits % 8 == 0:
        recipes[f"PCA64,RQ{bits // 8}x8"] = 256
    for recipe, fewest in recipes.items():
        if len(stored) >= fewest and stored.shape[1] >= max(64, 8 * nibbles):
            index: Any = faiss.index_factory(stored.shape[1], recipe)
            inner: Any = faiss.downcast_index(index.index)
            clustering = inner.pq.cp if hasattr(inner, "pq") else inner.rq.cp
            clustering.min_points_per_centroid = 1  # silences a warning for each codebook
            index.train(stored[trained_on])
            index.add(stored)
            # Which metric serves faiss best differs from set to set.
            for name, metric in (("L2", faiss.METRIC_L2), ("inner product", faiss.METRIC_INNER_PRODUCT)):
                inner.metric_type = metric
                rankings[f"{recipe}, {name}"] = index.search(queries, depth)[1]
    return rankings

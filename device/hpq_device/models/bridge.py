"""The bridge, which stands in for retired generations in a search.

It is a linear map from one whole generation's features to each retired generation's tables and vectors.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from hpq_edge.errors import UserError
from hpq_edge.files import write_whole
from hpq_edge.retrieval import principal_axes, unit
from hpq_edge.sketches import DIMENSIONS

RANK = 256  # principal components of the features: as good as all of them, at a fifth of the cost
RIDGE = 0.01  # small, because each bridge is fitted to the one before, and shrinkage would add up


class Projection(NamedTuple):
    """Some images as one generation sees them."""

    tables: np.ndarray  # [N, M, K]
    vectors: np.ndarray  # [N, DIMENSIONS], which descriptors are compared with


@dataclass(frozen=True)
class Bridge:
    """The fitted map. Its outputs are each retired generation's flattened table and vector, one after another."""

    anchor: int  # the generation whose features it takes
    shapes: dict[int, tuple[int, int]]  # of each retired generation's table
    centre: np.ndarray
    basis: np.ndarray
    weights: np.ndarray  # [RANK + 1, outputs], the last row being the offset

    def project(self, features: np.ndarray) -> dict[int, Projection]:
        """From the anchor's features to each retired generation's projection."""
        outputs = _inputs(features, self.centre, self.basis) @ self.weights
        projections, start = {}, 0
        for number, (codebooks, codewords) in self.shapes.items():
            middle = start + codebooks * codewords
            tables = outputs[:, start:middle].reshape(-1, codebooks, codewords)
            start = middle + DIMENSIONS
            projections[number] = Projection(tables, outputs[:, middle:start])
        return projections

    @classmethod
    def fit(cls, anchor: int, features: np.ndarray, targets: dict[int, Projection]) -> "Bridge":
        """Ridge regression on the features' principal components."""
        centre = unit(features).mean(0)
        directions = unit(unit(features) - centre)
        basis = principal_axes(directions, RANK)
        inputs = _inputs(features, centre, basis).astype(np.float64)
        gram = inputs.T @ inputs
        ridge = RIDGE * gram.diagonal()[:-1].mean() + 1e-9
        damping = np.diag([ridge] * basis.shape[1] + [0])  # the offset is not shrunk
        solver = np.linalg.solve(gram + damping, inputs.T).astype(np.float32)
        weights = np.hstack([solver @ part.reshape(len(part), -1) for target in targets.values() for part in target])
        shapes = {number: (target.tables.shape[1], target.tables.shape[2]) for number, target in targets.items()}
        return cls(anchor, shapes, centre, basis, weights)

    def save(self, path: Path) -> None:
        shapes = np.array([(number, *shape) for number, shape in self.shapes.items()])
        write_whole(path, save({**vars(self), "anchor": np.array([self.anchor]), "shapes": shapes}))

    @classmethod
    def load(cls, path: Path) -> "Bridge":
        try:
            tensors = load(path.read_bytes())
            shapes = {number: (codebooks, codewords) for number, codebooks, codewords in tensors.pop("shapes").tolist()}
            return cls(int(tensors.pop("anchor")[0]), shapes, **tensors)
        except (SafetensorError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged; restore it.") from error


def _inputs(features: np.ndarray, centre: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The features' principal components, and a one for the offset."""
    return np.hstack([unit(unit(features) - centre) @ basis, np.ones((len(features), 1), np.float32)])

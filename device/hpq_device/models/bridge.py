"""Stands in for retired generations: a linear map from one whole generation's features to their tables and sketches."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from hpq_edge.errors import UserError
from hpq_edge.files import write_whole
from hpq_edge.retrieval import unit
from hpq_edge.sketches import DIMENSIONS

RANK = 256  # as good as all of the features, at a fifth of the cost
RIDGE = 0.01  # small, because each bridge is fitted to the one before, and shrinkage would add up
Sight = tuple[np.ndarray, np.ndarray]  # tables [N, M, K] and sketches [N, DIMENSIONS]


@dataclass(frozen=True)
class Bridge:
    anchor: int  # the generation whose features it takes
    shapes: dict[int, tuple[int, int]]  # of each retired generation's table
    centre: np.ndarray
    basis: np.ndarray
    weights: np.ndarray  # [RANK + 1, outputs], the last row being the offset

    def __call__(self, features: np.ndarray) -> dict[int, Sight]:
        outputs, seen, start = _inputs(features, self.centre, self.basis) @ self.weights, {}, 0
        for number, (books, words) in self.shapes.items():
            middle, end = start + books * words, start + books * words + DIMENSIONS
            seen[number], start = (outputs[:, start:middle].reshape(-1, books, words), outputs[:, middle:end]), end
        return seen

    @classmethod
    def fit(cls, anchor: int, features: np.ndarray, targets: dict[int, Sight]) -> "Bridge":
        centre = unit(features).mean(0)
        spread = unit(unit(features) - centre)
        basis = np.ascontiguousarray(np.linalg.eigh(spread.T @ spread)[1][:, -RANK:])
        inputs = _inputs(features, centre, basis).astype(np.float64)
        gram = inputs.T @ inputs
        damping = np.diag(np.append(np.full(basis.shape[1], RIDGE * gram.diagonal()[:-1].mean() + 1e-9), 0))
        solver = np.linalg.solve(gram + damping, inputs.T).astype(np.float32)
        weights = np.hstack([solver @ part.reshape(len(part), -1) for sight in targets.values() for part in sight])
        shapes = {number: (tables.shape[1], tables.shape[2]) for number, (tables, _) in targets.items()}
        return cls(anchor, shapes, centre, basis, weights)

    def save(self, path: Path) -> None:
        shapes = np.array([(number, *shape) for number, shape in self.shapes.items()])
        write_whole(path, save({**vars(self), "anchor": np.array([self.anchor]), "shapes": shapes}))

    @classmethod
    def load(cls, path: Path) -> "Bridge":
        try:
            tensors = load(path.read_bytes())
        except SafetensorError as error:
            raise UserError(f"{path} is damaged, so retired generations cannot be searched; restore it.") from error
        shapes = {number: (books, words) for number, books, words in tensors.pop("shapes").tolist()}
        return cls(int(tensors.pop("anchor")[0]), shapes, **tensors)


def _inputs(features: np.ndarray, centre: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return np.hstack([unit(unit(features) - centre) @ basis, np.ones((len(features), 1), np.float32)])

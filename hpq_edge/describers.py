"""Describers, which turn a generation's outputs for a picture into the vector that its descriptor stores.

A learned vector has two parts. The coarse one comes from the table, and says what kind of picture it is, as the head
has learned. The fine one is the features' principal components on this site, and tells one picture from the next.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from hpq_edge import bundle
from hpq_edge.errors import UserError
from hpq_edge.retrieval import principal_axes, random_rotation, unit
from hpq_edge.sketches import DIMENSIONS, sketch

COARSE_DIMENSIONS = 32
FINE_DIMENSIONS = DIMENSIONS - COARSE_DIMENSIONS - 1  # the last is the floor
COARSE_SHARE = 0.5  # of a cosine between two vectors
FLOOR = 0.2  # a constant number, without which a still scene's noise would be scaled up to a whole unit vector
RIDGE = 1e-3  # for each sample, in fitting the sketch maps


class Describer(Protocol):
    """One generation's way to describe pictures."""

    def vectors(self, features: np.ndarray, tables: np.ndarray) -> np.ndarray:
        """Unit vectors [N, DIMENSIONS], from the encoder's outputs."""


class SketchDescriber:
    """Describes by a random projection, for a generation that has seen no pictures to learn from."""

    def vectors(self, features: np.ndarray, tables: np.ndarray) -> np.ndarray:
        return sketch(features)


@dataclass(frozen=True)
class LearnedDescriber:
    """Describes by the axes along which a round's samples differ most."""

    feature_centre: np.ndarray
    feature_axes: np.ndarray
    table_centre: np.ndarray
    table_axes: np.ndarray
    rotation: np.ndarray  # gives every number of the vector the same range, as a descriptor's levels assume

    def vectors(self, features: np.ndarray, tables: np.ndarray) -> np.ndarray:
        fine = (unit(features) - self.feature_centre) @ self.feature_axes
        coarse = (_leanings(tables) - self.table_centre) @ self.table_axes
        coarse = unit(coarse) * np.linalg.norm(fine, axis=1, keepdims=True)
        floor = np.full((len(fine), 1), FLOOR, np.float32)
        return unit(np.hstack([(1 - COARSE_SHARE) ** 0.5 * fine, COARSE_SHARE**0.5 * coarse, floor]) @ self.rotation)

    @classmethod
    def fit(cls, features: np.ndarray, tables: np.ndarray) -> "LearnedDescriber":
        features, leanings = unit(features), _leanings(tables)
        feature_centre, table_centre = features.mean(0), leanings.mean(0)
        feature_axes = principal_axes(features - feature_centre, FINE_DIMENSIONS)
        table_axes = principal_axes(leanings - table_centre, COARSE_DIMENSIONS)
        rotation = random_rotation(DIMENSIONS)[: feature_axes.shape[1] + table_axes.shape[1] + 1]
        return cls(feature_centre, feature_axes, table_centre, table_axes, rotation)


@dataclass(frozen=True)
class SketchMaps:
    """Rough linear maps between a generation's vectors and sketches, which mean about the same in every generation.

    They carry a query to other generations when there is no picture or no model to describe it with.
    """

    to_sketches: np.ndarray
    from_sketches: np.ndarray

    def to_sketch(self, vector: np.ndarray) -> np.ndarray:
        return unit(vector @ self.to_sketches)

    def from_sketch(self, sketched: np.ndarray) -> np.ndarray:
        return unit(sketched @ self.from_sketches)


def describer_files(features: np.ndarray, tables: np.ndarray) -> dict[str, bytes]:
    """Fits a describer and its sketch maps to a round's samples, and returns their files' contents by name."""
    describer = LearnedDescriber.fit(features, tables)
    vectors, sketches = describer.vectors(features, tables), sketch(features)
    maps = SketchMaps(_linear_map(vectors, sketches), _linear_map(sketches, vectors))
    return {bundle.DESCRIBER: _saved(vars(describer)), bundle.SKETCH_MAPS: _saved(vars(maps))}


def read_describer(folder: Path) -> Describer:
    path = folder / bundle.DESCRIBER
    return LearnedDescriber(**_loaded(path)) if path.exists() else SketchDescriber()


def read_sketch_maps(folder: Path) -> SketchMaps:
    path, identity = folder / bundle.SKETCH_MAPS, np.eye(DIMENSIONS, dtype=np.float32)
    return SketchMaps(**_loaded(path)) if path.exists() else SketchMaps(identity, identity)


def _leanings(tables: np.ndarray) -> np.ndarray:
    """How much nearer each codeword is than its codebook's mean, in one row for each table."""
    return (tables.mean(2, keepdims=True) - tables).reshape(len(tables), -1)


def _linear_map(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    damping = RIDGE * len(inputs) / DIMENSIONS * np.eye(DIMENSIONS)
    return np.linalg.solve(inputs.T @ inputs + damping, inputs.T @ outputs)


def _saved(arrays: dict[str, np.ndarray]) -> bytes:
    return save({name: np.ascontiguousarray(array, np.float16) for name, array in arrays.items()})


def _loaded(path: Path) -> dict[str, np.ndarray]:
    try:
        return {name: array.astype(np.float32) for name, array in load(path.read_bytes()).items()}
    except SafetensorError as error:
        raise UserError(f"{path} is damaged; restore it.") from error

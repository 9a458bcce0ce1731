"""What a round needs from the exporter, which lives outside this package and is handed in."""

from pathlib import Path
from typing import Protocol

import numpy as np

from hpq_edge.learn.model import Model
from hpq_edge.settings import Precision


class ShippedBackbone(Protocol):
    """The backbone as it will really run."""

    precision: Precision
    sha256: str

    def features(self, images: np.ndarray) -> np.ndarray: ...

    def write_generation(self, model: Model, images: np.ndarray, folder: Path) -> None:
        """Joins the model's head on, writes the folder, and checks it against torch on these images."""


class Ship(Protocol):
    def __call__(
        self, model: Model, images: np.ndarray, precision: str, reuse: Path | None, for_cpu: bool | None
    ) -> ShippedBackbone:
        """`reuse` is a generation with the same backbone weights, whose graph is kept if it still serves."""

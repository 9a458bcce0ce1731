"""What a round needs from the exporter, which lives outside this package and is handed in."""

from pathlib import Path
from typing import Protocol

import numpy as np

from hpq_edge.learn.model import Model
from hpq_edge.settings import Precision

PARITY_IMAGES = 16  # on which a written generation is checked against torch


class ShippedBackbone(Protocol):
    """The exported backbone, as it will really run."""

    precision: Precision
    sha256: str

    def features(self, images: np.ndarray) -> np.ndarray:
        """Return the features of uint8 images [N, size, size, 3]."""

    def write_generation(self, model: Model, images: np.ndarray, folder: Path, describer: dict[str, bytes]) -> None:
        """Join the model's head on, write the folder with the describer's files, and check it on these images."""


class Ship(Protocol):
    """Exports a model's backbone."""

    def __call__(
        self, model: Model, images: np.ndarray, precision: str, reuse: Path | None, for_cpu: bool | None
    ) -> ShippedBackbone:
        """Return the backbone in that precision, calibrated on the images if it is int8.

        `reuse` is a generation with the same backbone weights, whose graph is kept if it still serves. `for_cpu` says
        whether the graph will run on a CPU, and None means on whatever this machine has.
        """

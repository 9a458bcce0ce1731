"""Runs a bundle: images in; codes, tables and features out."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpq_edge import bundle
from hpq_edge.errors import UserError
from hpq_edge.images import scale
from hpq_edge.runtime import BATCH, open_session


class Encoding(NamedTuple):
    code: np.ndarray  # uint8 [N, M]
    table: np.ndarray  # float32 [N, M, K]
    features: np.ndarray  # float32 [N, D]


class Head:
    """A generation's head alone, for features that its backbone gave."""

    def __init__(self, folder: Path, threads: int = 1) -> None:
        try:
            self._session = open_session((folder / bundle.HEAD).read_bytes(), threads=threads)
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base
            raise UserError(f"{folder / bundle.HEAD} is missing or damaged; restore it.") from error

    def tables(self, features: np.ndarray) -> np.ndarray:
        return self._session.run(["table"], {"features": features})[0]


class Encoder:
    def __init__(self, folder: Path, threads: int = 1, engines: Path | None = None) -> None:
        self.manifest = bundle.read_manifest(folder)
        self.generation = self.manifest.generation
        self.size = self.manifest.size[0]
        # The CUDA provider has no kernels for an int8 graph.
        cuda = self.manifest.precision != "int8"
        self._session = open_session(bundle.read_encoder_graph(folder), cuda=cuda, threads=threads, engines=engines)
        self.provider: str = self._session.get_providers()[0]

    def encode(self, images: Sequence[np.ndarray] | np.ndarray) -> Encoding:
        """Takes uint8 RGB images, and scales those of another size."""
        if not len(images):
            outputs = zip(self._session.get_outputs(), (np.uint8, np.float32, np.float32), strict=True)
            return Encoding(*(np.empty((0, *output.shape[1:]), dtype) for output, dtype in outputs))
        parts = []
        for start in range(0, len(images), BATCH):
            batch = np.stack([scale(image, self.size) for image in images[start : start + BATCH]])
            parts.append(self._session.run(Encoding._fields, {"image": batch}))
        return Encoding(*(np.concatenate(outputs) for outputs in zip(*parts, strict=True)))

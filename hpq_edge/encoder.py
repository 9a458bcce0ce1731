"""Runs a bundle: images in; codes, tables and features out."""

import itertools
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpq_edge import bundle, codes
from hpq_edge.describers import read_describer
from hpq_edge.errors import UserError
from hpq_edge.images import Picturelike, each_of, pixels_of
from hpq_edge.runtime import BATCH, open_session


class Encoding(NamedTuple):
    """The encoder's outputs, with a row for each image."""

    code: np.ndarray  # uint8 [N, M]
    table: np.ndarray  # float32 [N, M, K]
    features: np.ndarray  # float32 [N, D]

    def distances(self, stored: np.ndarray) -> np.ndarray:
        """From each image to codes [S, M] of the same generation, as [N, S]."""
        stored = np.atleast_2d(stored)
        _, books, words = self.table.shape
        if stored.shape[1:] != (books,) or stored.max(initial=0) >= words:
            raise UserError(
                f"These are not codes of {books} numbers under {words}; use their own generation's encoder."
            )
        return codes.distances(self.table, stored)


class Head:
    """A generation's head alone, for features that its backbone gave."""

    def __init__(self, folder: Path, threads: int = 1) -> None:
        try:
            self._session = open_session(folder / bundle.HEAD, threads=threads, arena=False)
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base
            raise UserError(f"{folder / bundle.HEAD} is missing or damaged; restore it.") from error

    def tables(self, features: np.ndarray) -> np.ndarray:
        return self._session.run(["table"], {"features": features})[0]


class Encoder:
    """Turns images into codes with what `hpq-edge export` wrote: its folder, or the ONNX file in it.

    `threads=0` uses every core. `engines` is a folder for TensorRT's cache, and turns TensorRT on.
    """

    def __init__(self, folder: str | PathLike[str], threads: int = 1, engines: Path | None = None) -> None:
        folder = Path(folder).expanduser()
        folder = folder.parent if folder.is_file() else folder
        self.manifest = bundle.read_manifest(folder)
        self.generation = self.manifest.generation
        self.describer = read_describer(folder)
        self.size = self.manifest.size[0]
        # The CUDA provider has no kernels for an int8 graph.
        cuda = self.manifest.precision != "int8"
        bundle.read_encoder_graph(folder)  # checks it
        self._session = open_session(folder / bundle.ENCODER, cuda=cuda, threads=threads, engines=engines)
        self.provider: str = self._session.get_providers()[0]

    def encode(self, images: Picturelike | Iterable[Picturelike]) -> Encoding:
        """Takes one image or many: paths, files' bytes, Pillow images or uint8 RGB arrays. Gives a row for each."""
        parts = []
        remaining = iter(each_of(images))
        while batch := [pixels_of(image, self.size) for image in itertools.islice(remaining, BATCH)]:
            parts.append(self._session.run(Encoding._fields, {"image": np.array(batch)}))
        if len(parts) == 1:
            return Encoding(*parts[0])
        if not parts:
            outputs = zip(self._session.get_outputs(), (np.uint8, np.float32, np.float32), strict=True)
            return Encoding(*(np.empty((0, *output.shape[1:]), dtype) for output, dtype in outputs))
        return Encoding(*(np.concatenate(outputs) for outputs in zip(*parts, strict=True)))

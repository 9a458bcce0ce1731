"""Passes over a round's images that train nothing: the features that heads are fitted and gated on."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hpq_edge import bundle
from hpq_edge.encoder import Encoder, Head
from hpq_edge.images import scale
from hpq_edge.learn.augment import Augment, as_input, as_pixels
from hpq_edge.learn.budget import Budget
from hpq_edge.learn.gate import Seen
from hpq_edge.learn.hardware import in_batches
from hpq_edge.learn.model import Model
from hpq_edge.learn.packaging import ShippedBackbone

CHUNK = 128


class FeatureReader:
    """Reads through the graph that ships. On CUDA, torch stands in for a float graph, to which export holds it."""

    def __init__(self, augment: Augment | None, device: torch.device, budget: Budget) -> None:
        self.augment, self.device, self.budget = augment, device, budget
        self.seconds_a_pass = 0.0

    def through_generation(
        self, images: np.ndarray, folder: Path, features: np.ndarray | None = None, **limits: float
    ) -> Seen:
        """Pass the `features` if its backbone's are known already. `limits` are those of `Budget.chunks`."""
        manifest = bundle.read_manifest(folder)
        if features is None and self._torch_serves(manifest.precision) and bundle.has_weights(folder):
            model, size = Model.continuing(folder, manifest.model).to(self.device), manifest.model.size
            features = self._pass(
                images, lambda part: self._by_torch(model, np.stack([scale(image, size) for image in part])), **limits
            )
        elif features is None:
            encoder = Encoder(folder, threads=torch.get_num_threads())
            features = self._pass(images, lambda part: encoder.encode(part).features, **limits)
        head = Head(folder, threads=torch.get_num_threads())
        parts = np.split(features, range(1024, len(features), 1024))
        return Seen(features, np.concatenate([head.tables(part) for part in parts]))

    def clean(self, images: np.ndarray, model: Model, shipped: ShippedBackbone | None) -> np.ndarray:
        return self._pass(images, lambda part: self._features(model, shipped, part))

    def augmented(
        self, images: np.ndarray, model: Model, shipped: ShippedBackbone, most: int, seconds: float
    ) -> list[np.ndarray]:
        """As many augmented views of every image as fit in the time."""
        if (augment := self.augment) is None:
            return []

        def view(part: np.ndarray) -> np.ndarray:
            pixels = as_pixels(augment(torch.from_numpy(part).to(self.device)))
            return self._features(model, shipped, pixels.cpu().numpy())

        return [self._pass(images, view) for _ in range(int(min(most, seconds / self.seconds_a_pass)))]

    def _torch_serves(self, precision: str) -> bool:
        return self.device.type == "cuda" and precision != "int8"

    def _features(self, model: Model, shipped: ShippedBackbone | None, images: np.ndarray) -> np.ndarray:
        if shipped is None or self._torch_serves(shipped.precision):
            return self._by_torch(model, images)
        return shipped.features(images)

    def _by_torch(self, model: Model, images: np.ndarray) -> np.ndarray:
        def features(part: Tensor) -> Tensor:
            return model.backbone(as_input(part.to(self.device)))

        return in_batches(features, torch.from_numpy(images), CHUNK).cpu().numpy()

    def _pass(self, images: np.ndarray, function: Callable[[np.ndarray], np.ndarray], **limits: float) -> np.ndarray:
        started, chunks = time.monotonic(), self.budget.chunks("extracting features", len(images), CHUNK, **limits)
        features = np.concatenate([function(images[part]) for part in chunks])
        self.seconds_a_pass = time.monotonic() - started
        return features

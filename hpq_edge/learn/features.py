"""Feature extraction: the passes over a round's images that train nothing."""

import math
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
from hpq_edge.learn.gate import Outputs
from hpq_edge.learn.hardware import in_batches
from hpq_edge.learn.model import Model
from hpq_edge.learn.packaging import ShippedBackbone

IMAGES_AT_ONCE = 128  # bounds a backbone's memory, and the time between two looks at the clock
FEATURES_AT_ONCE = 1024  # bounds a head's memory


class FeatureExtractor:
    """Computes features with the ONNX graph that will really run, so that a head is fitted and gated on those.

    On CUDA, torch stands in for a float graph, since the export checks that the two agree.
    """

    def __init__(self, device: torch.device, budget: Budget) -> None:
        self.device = device
        self.budget = budget
        self.last_pass_seconds = 0.0  # by which the round foresees what its next passes will take

    def generation_outputs(
        self, images: np.ndarray, generation: Path, share: float = 1, at_least: float = math.inf
    ) -> Outputs:
        """Return a stored generation's features and tables for the images.

        With `share` and `at_least`, which are those of `Budget.chunks`, it may cover only the first images.
        """
        features = self._pass(images, self._generation_backbone(generation), share, at_least)
        return Outputs(features, generation_tables(features, generation))

    def clean(self, images: np.ndarray, model: Model, shipped: ShippedBackbone | None) -> np.ndarray:
        """Return the features of the images as they are: by `shipped`, or by the model if it is not exported yet."""
        return self._pass(images, lambda chunk: self._features(model, shipped, chunk))

    def augmented(self, images: np.ndarray, model: Model, shipped: ShippedBackbone, augment: Augment) -> np.ndarray:
        """Return the features of one random view of each image."""

        def view_features(chunk: np.ndarray) -> np.ndarray:
            pixels = as_pixels(augment(torch.from_numpy(chunk).to(self.device)))
            return self._features(model, shipped, pixels.cpu().numpy())

        return self._pass(images, view_features)

    def _generation_backbone(self, generation: Path) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from images of any size to the generation's features."""
        manifest = bundle.read_manifest(generation)
        if self._torch_stands_in(manifest.precision) and bundle.has_weights(generation):
            model = Model.continuing(generation, manifest.model).to(self.device)
            size = manifest.model.size
            return lambda images: self.by_torch(model, np.stack([scale(image, size) for image in images]))
        encoder = Encoder(generation, threads=torch.get_num_threads())
        return lambda images: encoder.encode(images).features

    def _torch_stands_in(self, precision: str) -> bool:
        return self.device.type == "cuda" and precision != "int8"

    def _features(self, model: Model, shipped: ShippedBackbone | None, images: np.ndarray) -> np.ndarray:
        if shipped is None or self._torch_stands_in(shipped.precision):
            return self.by_torch(model, images)
        return shipped.features(images)

    def by_torch(self, model: Model, images: np.ndarray) -> np.ndarray:
        """Return the features that the model itself gives, with no graph."""

        def features(batch: Tensor) -> Tensor:
            return model.backbone(as_input(batch.to(self.device)))

        return in_batches(features, torch.from_numpy(images), IMAGES_AT_ONCE).cpu().numpy()

    def _pass(
        self,
        images: np.ndarray,
        extract: Callable[[np.ndarray], np.ndarray],
        share: float = 1,
        at_least: float = math.inf,
    ) -> np.ndarray:
        started = time.monotonic()
        chunks = self.budget.chunks("extracting features", len(images), IMAGES_AT_ONCE, share, at_least)
        features = np.concatenate([extract(images[chunk]) for chunk in chunks])
        self.last_pass_seconds = time.monotonic() - started
        return features


def generation_tables(features: np.ndarray, generation: Path) -> np.ndarray:
    """Return the tables that a stored generation's head gives for features of its backbone."""
    head = Head(generation, threads=torch.get_num_threads())
    starts = range(0, len(features), FEATURES_AT_ONCE)
    return np.concatenate([head.tables(features[start : start + FEATURES_AT_ONCE]) for start in starts])

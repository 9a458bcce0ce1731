"""Images as many generations see them, whole and retired ones alike."""

from typing import NamedTuple

import numpy as np

from hpq_device.models.bridge import Projection
from hpq_device.models.cache import Images, Models
from hpq_edge.sketches import sketch


class _BackbonePass(NamedTuple):
    features: np.ndarray
    sketches: np.ndarray


class Projector:
    """Projects some images through any generation, with one pass for each backbone."""

    def __init__(self, models: Models, images: Images) -> None:
        self._models = models
        self._images = images
        self._bridge = models.bridge()
        self._passes: dict[str, _BackbonePass] = {}  # by the backbone's SHA-256
        self._projections: dict[int, Projection] = {}

    def is_bridged(self, generation: int) -> bool:
        return self._bridge is not None and generation in self._bridge.shapes and generation != self._bridge.anchor

    def features(self, generation: int) -> np.ndarray:
        """A whole generation's features of the images."""
        return self._pass(generation).features

    def project(self, generation: int) -> Projection:
        """Raises a `UserError` for a generation that is damaged, or retired with no bridge."""
        if generation in self._projections:
            return self._projections[generation]
        if self._bridge and self.is_bridged(generation):
            self._projections = {**self._bridge.project(self.features(self._bridge.anchor)), **self._projections}
            return self._projections[generation]
        features, sketches = self._pass(generation)
        if generation not in self._projections:  # the pass was another generation's, with the same backbone
            self._projections[generation] = Projection(self._models.head(generation).tables(features), sketches)
        return self._projections[generation]

    def _pass(self, generation: int) -> _BackbonePass:
        backbone = self._models.manifest(generation).backbone_sha256
        if backbone not in self._passes:
            encoder = self._models.backbone(generation)
            encoding = encoder.encode(self._images)
            sketches = sketch(encoding.features)
            self._passes[backbone] = _BackbonePass(encoding.features, sketches)
            self._projections[encoder.generation] = Projection(encoding.table, sketches)
        return self._passes[backbone]

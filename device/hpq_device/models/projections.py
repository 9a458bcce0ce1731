"""Images as many generations see them, whole and retired ones alike."""

import numpy as np

from hpq_device.models.bridge import Projection
from hpq_device.models.cache import Images, Models


class Projector:
    """Projects some images through any generation, with one pass for each backbone."""

    def __init__(self, models: Models, images: Images) -> None:
        self._models = models
        self._images = images
        self._bridge = models.bridge()
        self._features: dict[str, np.ndarray] = {}  # by the backbone's SHA-256
        self._tables: dict[int, np.ndarray] = {}  # of the generations whose encoders gave those
        self._bridged: dict[int, Projection] = {}

    def features(self, generation: int) -> np.ndarray:
        """A whole generation's features of the images."""
        backbone = self._models.manifest(generation).backbone_sha256
        if backbone not in self._features:
            encoder = self._models.backbone(generation)
            encoding = encoder.encode(self._images)
            self._features[backbone] = encoding.features
            self._tables[encoder.generation] = encoding.table
        return self._features[backbone]

    def project(self, generation: int) -> Projection:
        """Raises a `UserError` for a generation that is damaged, or retired with no bridge."""
        bridge = self._bridge
        if bridge and generation in bridge.shapes and generation != bridge.anchor:
            self._bridged = self._bridged or bridge.project(self.features(bridge.anchor))
            return self._bridged[generation]
        features = self.features(generation)
        tables = self._tables.get(generation)
        if tables is None:  # the pass was another generation's, with the same backbone
            tables = self._models.head(generation).tables(features)
        return Projection(tables, self._models.describer(generation).vectors(features, tables))

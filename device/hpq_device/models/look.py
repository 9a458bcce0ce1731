"""Images as many generations see them, whole and retired ones alike."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hpq_device.models.bridge import Sight
from hpq_device.models.cache import Images, Models
from hpq_edge.errors import UserError
from hpq_edge.sketches import sketch


class Probe(NamedTuple):
    """A query as one generation sees it."""

    table: np.ndarray
    sketch: np.ndarray
    bridged: bool = False


class Look:
    """Some images as the generations see them, with one pass for each backbone."""

    def __init__(self, models: Models, images: Images) -> None:
        self.models, self.images = models, images
        self._features: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._sights: dict[int, Sight] = {}
        try:
            self._bridge = models.bridge()
        except UserError as error:
            models.warn(str(error))
            self._bridge = None

    def bridged(self, number: int) -> bool:
        return self._bridge is not None and number in self._bridge.shapes and number != self._bridge.anchor

    def features(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """With their sketches."""
        backbone = self.models.manifest(number).backbone_sha256
        if backbone not in self._features:
            encoder = self.models.backbone(number)
            _, tables, features = encoder.encode(self.images)
            self._features[backbone] = features, sketch(features)
            self._sights[encoder.generation] = tables, self._features[backbone][1]
        return self._features[backbone]

    def through(self, number: int) -> Sight:
        if number not in self._sights:
            if self._bridge and self.bridged(number):
                self._sights = {**self._bridge(self.features(self._bridge.anchor)[0]), **self._sights}
            else:
                features, sketches = self.features(number)
                if number not in self._sights:
                    self._sights[number] = self.models.head(number).tables(features), sketches
        return self._sights[number]


def probes_of(models: Models, pixels: np.ndarray, numbers: Iterable[int]) -> dict[int, Probe]:
    """A damaged generation is left out, so that it costs only its own codes."""
    look, probes = Look(models, [pixels]), {}
    for number in sorted(numbers, reverse=True):
        try:
            try:
                tables, sketches = look.through(number)
            except UserError:  # it may have been retired this very moment
                look = Look(models, [pixels])
                tables, sketches = look.through(number)
            probes[number] = Probe(tables[0], sketches[0], look.bridged(number))
        except UserError as error:
            models.warn(str(error))
    return probes

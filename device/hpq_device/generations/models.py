"""A state folder's generations, loaded on demand and shared by the daemon's loop and the server."""

import contextlib
import functools
import json
import logging
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpq_device.generations import engines
from hpq_device.generations.bridge import Bridge, Sight
from hpq_device.state import generations
from hpq_device.state.folder import State
from hpq_edge import bundle
from hpq_edge.encoder import Encoder, Encoding, Head
from hpq_edge.errors import NotFoundError, UserError
from hpq_edge.sketches import sketch

LOADED_BACKBONES = 4
LOADED_HEADS = 14
Images = Sequence[np.ndarray] | np.ndarray
log = logging.getLogger(__name__)


class Probe(NamedTuple):
    """A query as one generation sees it."""

    table: np.ndarray
    sketch: np.ndarray
    bridged: bool = False


class Models:
    def __init__(self, state: State, tensorrt: bool = False) -> None:
        self.state, self.tensorrt = state, tensorrt
        self.manifest = functools.lru_cache(4096)(lambda n: bundle.read_manifest(generations.folder_of(state, n)))
        self._head = functools.lru_cache(LOADED_HEADS)(lambda n: Head(generations.whole_folder_of(state, n)))
        self._bridge = functools.lru_cache(1)(self._load_bridge)
        self._warn = functools.lru_cache(64)(lambda problem: log.warning("Some codes cannot be searched: %s", problem))
        self._encoders: dict[str, Encoder] = {}  # one for each backbone, the most recently loaded last
        self._loading = threading.Lock()

    def number(self, chosen: int | None) -> int:
        """That generation's, or the live one's."""
        number = generations.live(self.state.db) if chosen is None else chosen
        return self.manifest(number).generation

    def encoder(self, number: int | None = None) -> Encoder:
        """Of that generation, or of the live one."""
        manifest = self.manifest(self.number(number))
        backbone = manifest.backbone_sha256
        if (encoder := self._encoders.get(backbone)) is None or encoder.generation != manifest.generation:
            with self._loading:
                if (encoder := self._encoders.get(backbone)) is None or encoder.generation != manifest.generation:
                    folder = generations.whole_folder_of(self.state, manifest.generation)
                    encoder = Encoder(folder, engines=engines.built(folder) if self.tensorrt else None)
                    others = [item for item in self._encoders.items() if item[0] != backbone]
                    self._encoders = dict([*others[1 - LOADED_BACKBONES :], (backbone, encoder)])
        return encoder

    def largest_size(self, numbers: Iterable[int]) -> int:
        """At which to read a picture for them all, since one that is scaled up again is blurred."""
        sizes = [0]
        for number in numbers:
            with contextlib.suppress(UserError):
                sizes.append(self.manifest(number).size[0])
        return max(sizes)

    def unload(self) -> None:
        self._encoders = {}

    def bridge(self) -> Bridge | None:
        try:
            status = self.state.bridge.stat()
        except FileNotFoundError:
            return None
        return self._bridge((status.st_ino, status.st_mtime_ns))

    def _load_bridge(self, version: object) -> Bridge:
        bridge = Bridge.load(self.state.bridge)
        self._encoders = {key: one for key, one in self._encoders.items() if one.generation not in bridge.shapes}
        self._head.cache_clear()
        return bridge

    def codebooks(self, number: int) -> dict[str, Any]:
        try:
            return json.loads((generations.folder_of(self.state, number) / bundle.CODEBOOKS).read_bytes())
        except (FileNotFoundError, ValueError) as error:
            raise NotFoundError(
                f"Generation {number} has no codebooks here; import it with `export --weights`."
            ) from error

    def encode(self, images: Images, number: int) -> Encoding:
        """In a whole generation's code space. The bridge is too rough to make codes with."""
        if (encoder := self._encoders.get(self.manifest(number).backbone_sha256)) and encoder.generation == number:
            return encoder.encode(images)
        generations.whole_folder_of(self.state, number)
        features = (encoder or self.encoder(number)).encode(images).features
        tables = self._head(number).tables(features)
        return Encoding(tables.argmin(2).astype(np.uint8), tables, features)

    def probes(self, pixels: np.ndarray, numbers: Iterable[int]) -> dict[int, Probe]:
        """A damaged generation is left out, so that it costs only its own codes."""
        look, probes = Look(self, [pixels]), {}
        for number in sorted(numbers, reverse=True):
            try:
                try:
                    tables, sketches = look.through(number)
                except UserError:  # it may have been retired this very moment
                    look = Look(self, [pixels])
                    tables, sketches = look.through(number)
                probes[number] = Probe(tables[0], sketches[0], look.bridged(number))
            except UserError as error:
                self._warn(str(error))
        return probes


class Look:
    """Some images as the generations see them, with one pass for each backbone."""

    def __init__(self, models: Models, images: Images) -> None:
        self.models, self.images = models, images
        self._features: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._sights: dict[int, Sight] = {}
        try:
            self._bridge = models.bridge()
        except UserError as error:
            models._warn(str(error))
            self._bridge = None

    def bridged(self, number: int) -> bool:
        return self._bridge is not None and number in self._bridge.shapes and number != self._bridge.anchor

    def features(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """With their sketches."""
        backbone = self.models.manifest(number).backbone_sha256
        if backbone not in self._features:
            encoder = self.models._encoders.get(backbone) or self.models.encoder(number)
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
                    self._sights[number] = self.models._head(number).tables(features), sketches
        return self._sights[number]

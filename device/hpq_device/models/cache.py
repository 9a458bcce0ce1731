"""A state folder's generations, loaded on demand and shared by the daemon's loop and the server."""

import contextlib
import functools
import json
import logging
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hpq_device.models import engines
from hpq_device.models.bridge import Bridge
from hpq_device.store import generations
from hpq_device.store.folder import State
from hpq_edge import bundle
from hpq_edge.encoder import Encoder, Encoding, Head
from hpq_edge.errors import NotFoundError, UserError

LOADED_BACKBONES = 4
LOADED_HEADS = 14
Images = Sequence[np.ndarray] | np.ndarray
log = logging.getLogger(__name__)


class Models:
    def __init__(self, state: State, tensorrt: bool = False) -> None:
        self.state, self.tensorrt = state, tensorrt
        if tensorrt:
            engines.forbid_tf32()
        self.manifest = functools.lru_cache(4096)(lambda n: bundle.read_manifest(generations.folder_of(state, n)))
        self.head = functools.lru_cache(LOADED_HEADS)(lambda n: Head(generations.whole_folder_of(state, n)))
        self._bridge = functools.lru_cache(1)(self._load_bridge)
        self.warn = functools.lru_cache(64)(lambda problem: log.warning("Some codes cannot be searched: %s", problem))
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

    def backbone(self, number: int) -> Encoder:
        """Any encoder that gives that generation's features."""
        return self._encoders.get(self.manifest(number).backbone_sha256) or self.encoder(number)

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
        self.head.cache_clear()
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
        encoding = (encoder := self.backbone(number)).encode(images)
        if encoder.generation == number:
            return encoding
        tables, features = self.head(number).tables(encoding.features), encoding.features
        return Encoding(tables.argmin(2).astype(np.uint8), tables, features)

"""A state folder's generations, loaded on demand."""

import contextlib
import functools
import json
import logging
import threading
from collections.abc import Iterable, Sequence

import numpy as np

from hpq_device.models import engines
from hpq_device.models.bridge import Bridge
from hpq_device.records import Codebooks
from hpq_device.store import generations
from hpq_device.store.folder import State
from hpq_edge import bundle
from hpq_edge.bundle import Manifest
from hpq_edge.describers import Describer, SketchMaps, read_describer, read_sketch_maps
from hpq_edge.encoder import Encoder, Encoding, Head
from hpq_edge.errors import NotFoundError, UserError

# Enough for all that stay whole by default, and one more that is being swapped in.
LOADED_BACKBONES, LOADED_HEADS = 4, 14
Images = Sequence[np.ndarray] | np.ndarray
log = logging.getLogger(__name__)


class Models:
    """A cache of manifests, encoders and heads, which the daemon's loop and the server's threads share.

    Generations with one backbone share one loaded encoder, and the others need only their heads.
    """

    def __init__(self, state: State, tensorrt: bool = False) -> None:
        self.state = state
        self.tensorrt = tensorrt
        if tensorrt:
            engines.forbid_tf32()
        self.manifest = functools.lru_cache(4096)(self._load_manifest)
        self.head = functools.lru_cache(LOADED_HEADS)(self._load_head)
        self.describer = functools.lru_cache(LOADED_HEADS)(self._load_describer)
        self.warn_once = functools.lru_cache(64)(self._warn)
        self._bridge_version = functools.lru_cache(1)(self._load_bridge)
        self._encoders: dict[str, Encoder] = {}  # by the backbone's SHA-256, the most recently loaded last
        self._loading = threading.Lock()

    def live_manifest(self) -> Manifest:
        return self.manifest(generations.live(self.state.db))

    def encoder(self, number: int | None = None) -> Encoder:
        """That generation's own encoder, or the live one's."""
        manifest = self.live_manifest() if number is None else self.manifest(number)
        with self._loading:
            encoder = self._encoders.get(manifest.backbone_sha256)
            if encoder is None or encoder.generation != manifest.generation:
                folder = generations.whole_folder_of(self.state, manifest.generation)
                encoder = Encoder(folder, engines=engines.built(folder) if self.tensorrt else None)
                others = [entry for entry in self._encoders.items() if entry[0] != manifest.backbone_sha256]
                self._encoders = dict([*others[1 - LOADED_BACKBONES :], (manifest.backbone_sha256, encoder)])
        return encoder

    def backbone(self, number: int) -> Encoder:
        """Any encoder that gives that generation's features."""
        return self._encoders.get(self.manifest(number).backbone_sha256) or self.encoder(number)

    def encode(self, images: Images, number: int) -> Encoding:
        """Encodes in a whole generation's code space. The bridge is too rough to make codes with."""
        encoder = self.backbone(number)
        encoding = encoder.encode(images)
        if encoder.generation == number:
            return encoding
        tables = self.head(number).tables(encoding.features)
        return Encoding(tables.argmin(2).astype(np.uint8), tables, encoding.features)

    def largest_size(self, numbers: Iterable[int]) -> int:
        """The size at which to read a picture for all these generations, since scaling up would blur it."""
        sizes = []
        for number in numbers:
            with contextlib.suppress(UserError):
                sizes.append(self.manifest(number).size[0])
        return max(sizes) if sizes else self.live_manifest().size[0]

    def codebooks(self, number: int) -> Codebooks:
        try:
            return Codebooks(**json.loads((generations.folder_of(self.state, number) / bundle.CODEBOOKS).read_bytes()))
        except (FileNotFoundError, ValueError) as error:
            raise NotFoundError(
                f"Generation {number} has no codebooks here; import it with `export --weights`."
            ) from error

    def sketch_maps(self, number: int) -> SketchMaps:
        return read_sketch_maps(generations.folder_of(self.state, number))

    def bridge(self) -> Bridge | None:
        """The bridge as it is on disk now. None if there is none, or it is damaged."""
        try:
            status = self.state.bridge.stat()
            return self._bridge_version((status.st_ino, status.st_mtime_ns))
        except FileNotFoundError:
            return None

    def unload(self) -> None:
        self._encoders = {}

    def _load_manifest(self, number: int | None) -> Manifest:
        return bundle.read_manifest(generations.folder_of(self.state, number))

    def _load_head(self, number: int) -> Head:
        return Head(generations.whole_folder_of(self.state, number))

    def _load_describer(self, number: int) -> Describer:
        return read_describer(generations.whole_folder_of(self.state, number))

    def _load_bridge(self, version: object) -> Bridge | None:
        try:
            bridge = Bridge.load(self.state.bridge)
        except UserError as error:
            self.warn_once(str(error))
            return None
        # A new bridge means that generations have retired, and their memory can go.
        self._encoders = {key: one for key, one in self._encoders.items() if one.generation not in bridge.shapes}
        self.head.cache_clear()
        self.describer.cache_clear()
        return bridge

    def _warn(self, problem: str) -> None:
        log.warning("Some old codes are searched only roughly, or not at all: %s", problem)

"""A state folder's generations, loaded on demand and shared by the daemon's loop and the server."""

import functools
import json
from typing import Any

import numpy as np

from hpq_device.state import generations
from hpq_device.state.folder import State
from hpq_edge import bundle
from hpq_edge.encoder import Encoder
from hpq_edge.runtime import open_session

LOADED_ENCODERS = 4
LOADED_HEADS = 24


class Models:
    def __init__(self, state: State) -> None:
        self.state = state
        self.manifest = functools.lru_cache(4096)(lambda n: bundle.read_manifest(generations.folder_of(state, n)))
        self._encoder = functools.lru_cache(LOADED_ENCODERS)(lambda n: Encoder(generations.folder_of(state, n)))
        self._head = functools.lru_cache(LOADED_HEADS)(lambda n: open_session(self._file(n, bundle.HEAD)))

    def encoder(self, number: int | None = None) -> Encoder:
        """Of that generation, or of the live one."""
        return self._encoder(generations.live(self.state.db) if number is None else number)

    def codebooks(self, number: int) -> dict[str, Any]:
        return json.loads(self._file(number, bundle.CODEBOOKS))

    def look(self, pixels: np.ndarray, numbers: list[int]) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Each generation's table and features for one image, with one pass for each backbone among them."""
        features: dict[str, np.ndarray] = {}
        seen = {}
        for number in sorted(numbers, reverse=True):
            backbone = self.manifest(number).backbone_sha256
            if backbone in features:
                table = self._head(number).run(["table"], {"features": features[backbone]})[0]
            else:
                _, table, features[backbone] = self.encoder(number).encode([pixels])
            seen[number] = table[0], features[backbone][0]
        return seen

    def _file(self, number: int, name: str) -> bytes:
        return (generations.folder_of(self.state, number) / name).read_bytes()

"""The encoder that the daemon's streams use."""

import subprocess

from hpq_device.models import engines
from hpq_device.models.cache import Models
from hpq_device.models.health import fall_back
from hpq_device.store import generations
from hpq_device.store.database import Connection
from hpq_edge.encoder import Encoder


class LiveModel:
    """Follows the live generation, and moves to its TensorRT engine once that is built."""

    def __init__(self, models: Models, db: Connection) -> None:
        self._models = models
        self._db = db
        self._engine_builder: subprocess.Popen[bytes] | None = None
        self.encoder = self._load()

    def update(self) -> bool:
        """Loads another encoder if one is due, and says whether it did."""
        if self._engine_builder and self._engine_builder.poll() == 0:
            self._engine_builder = None
            self._models.unload()
        elif generations.live(self._db) == self.encoder.generation:
            return False
        self.encoder = self._load()
        return True

    def _load(self) -> Encoder:
        with self._db:
            fall_back(self._models.state, self._db)
        encoder = self._models.encoder()
        folder = self._models.state.generation(encoder.generation)
        if self._models.tensorrt and encoder.manifest.precision != "int8" and not engines.built(folder):
            if self._engine_builder:
                self._engine_builder.kill()
            self._engine_builder = engines.start_building(folder)
        return encoder

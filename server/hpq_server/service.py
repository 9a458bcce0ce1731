"""What the routes' handlers share."""

import json
import threading

from hpq_device.daemon.view import DaemonView
from hpq_device.search.service import SearchService
from hpq_device.store import generations
from hpq_device.store.facts import Fact
from hpq_edge.bundle import Manifest
from hpq_server.metrics import Metrics

MOST_IN_USE = 3  # generations that stay whole because clients ask for them


class Service:
    """A running daemon, with its models, its state folder, and the search over its archive."""

    def __init__(self, daemon: DaemonView) -> None:
        self.daemon = daemon
        self.models = daemon.models
        self.state = daemon.models.state
        self.search = SearchService(daemon.models)
        self.metrics = Metrics(daemon)
        self.is_closing = False  # event streams end when it is set
        self.backup_lock = threading.Lock()
        self._in_use = generations.in_use(self.state.db)
        self._in_use_lock = threading.Lock()

    def whole_manifest(self, generation: int | None) -> Manifest:
        """Of that generation, which must be whole, or of the live one."""
        if generation is None:
            return self.daemon.live_manifest
        generations.whole_folder_of(self.state, generation)
        return self.models.manifest(generation)

    def code_space(self, generation: int | None) -> Manifest:
        """The `whole_manifest` in which a client wants codes. Those last named here do not retire."""
        manifest = self.whole_manifest(generation)
        if generation is not None:
            with self._in_use_lock:
                others = [number for number in self._in_use if number != generation]
                self._in_use = [*others, generation][-MOST_IN_USE:]
                self.daemon.note(Fact.IN_USE, json.dumps(self._in_use))
        return manifest

"""Generations, rounds and the replay buffer."""

import functools
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from hpq_device.daemon import changes
from hpq_device.models.look import Look
from hpq_device.store import generations, overview
from hpq_device.store.database import fact
from hpq_edge.bundle import Manifest
from hpq_edge.images import read_image
from hpq_server import shapes
from hpq_server.endpoints import Endpoints, Number, Service
from hpq_server.routes.archive import Few

EXEMPLAR_SAMPLES = 400
route = Endpoints()
GenerationNumber = Annotated[int, Meta(ge=0)]


@route("GET", "/v1/generations", shapes.Generations)
def listing(service: Service) -> Any:
    """Every generation that is whole, or whose codes are kept."""
    return {"generations": generations.listing(service.state)}


@route("GET", "/v1/generations/{number}", Manifest)
def manifest(service: Service, *, number: GenerationNumber) -> Any:
    """A generation's manifest."""
    generations.folder_of(service.state, number)
    return service.models.manifest(number)


@route("GET", "/v1/generations/{number}/codebooks", shapes.Codebooks)
def codebooks(service: Service, *, number: GenerationNumber) -> Any:
    """Its codewords, time coordinate first, and each codebook's curvature as the positive c."""
    return service.models.codebooks(number)


@route("GET", "/v1/generations/{number}/exemplars", shapes.Exemplars)
def exemplars(service: Service, *, number: GenerationNumber) -> Any:
    """What each codeword stands for, among the pool and the replay buffer."""
    return {"exemplars": _exemplars(service, number, tuple(overview.some_samples(service.state.db, EXEMPLAR_SAMPLES)))}


@functools.lru_cache(2)
def _exemplars(service: Service, number: int, samples: tuple[int, ...]) -> list[list[shapes.Exemplar]]:
    manifest = service.models.manifest(number)
    query = f"SELECT id, image FROM samples WHERE image NOTNULL AND id IN ({','.join(map(str, samples))})"
    rows = service.state.db.execute(query).fetchall()
    if not rows:
        return [[shapes.Exemplar(0, [])] * manifest.codewords] * manifest.codebooks
    parts = (rows[start : start + 50] for start in range(0, len(rows), 50))
    looks = (Look(service.models, [read_image(image, manifest.size[0]).pixels for _, image in part]) for part in parts)
    tables, ids = np.concatenate([look.through(number)[0] for look in looks]), np.array([row[0] for row in rows])

    def exemplar(distances: np.ndarray, word: int) -> shapes.Exemplar:
        own = np.flatnonzero(distances.argmin(1) == word)
        return shapes.Exemplar(len(own) / len(ids), ids[own[distances[own, word].argsort()[:3]]].tolist())

    return [
        [exemplar(tables[:, book], word) for word in range(manifest.codewords)] for book in range(manifest.codebooks)
    ]


@route("PUT", "/v1/pin/{number}", shapes.Live)
def pin(service: Service, *, number: GenerationNumber) -> Any:
    """Makes a generation live, as in a roll-back. Later candidates wait until the pin is lifted."""
    generations.whole_folder_of(service.state, number)
    return shapes.Live(changes.submit(service.state, changes.Pin(number), int), pinned=True)


@route("DELETE", "/v1/pin", shapes.Live)
def lift_pin(service: Service) -> Any:
    """Makes the latest generation live."""
    if fact(service.state.db, "pinned") is None:
        return shapes.Live(service.models.number(None), pinned=False)
    return shapes.Live(changes.submit(service.state, changes.Pin(None), int), pinned=False)


@route("POST", "/v1/rounds", shapes.Done, status=202)
def train_now(service: Service) -> Any:
    """Starts a round on the pool now. The status shows its progress, and an event its outcome."""
    service.daemon.rounds.request()
    return shapes.Done()


@route("GET", "/v1/replay", shapes.Replay)
def replay(service: Service, *, limit: Few = 24) -> Any:
    """An even sample of each stratum of the replay buffer."""
    return overview.replay(service.state.db, limit)


@route("GET", "/v1/samples/{id}", "image/jpeg")
def sample(service: Service, *, id: Number) -> bytes:
    """An image of the pool or the replay buffer."""
    return overview.sample_image(service.state.db, id)

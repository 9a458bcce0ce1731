"""Generations, rounds and the replay buffer."""

import functools
from typing import Annotated

from msgspec import Meta

from hpq_device.daemon import changes, inbox
from hpq_device.models.exemplars import exemplars
from hpq_device.store import generations, samples
from hpq_edge.bundle import Manifest
from hpq_server import shapes
from hpq_server.http.endpoints import Endpoints, Number
from hpq_server.routes.parameters import PictureLimit
from hpq_server.service import Service

EXEMPLAR_SAMPLES = 400  # each is encoded, so more would keep the page waiting
route = Endpoints()
GenerationNumber = Annotated[int, Meta(ge=0)]
_cached_exemplars = functools.lru_cache(2)(exemplars)


@route("GET", "/v1/generations")
def listing(service: Service) -> shapes.Generations:
    """Every generation that is whole, or whose codes are kept."""
    return shapes.Generations(generations.listing(service.state))


@route("GET", "/v1/generations/{number}")
def manifest(service: Service, *, number: GenerationNumber) -> Manifest:
    """A generation's manifest."""
    generations.folder_of(service.state, number)  # the cache still has those that are gone
    return service.models.manifest(number)


@route("GET", "/v1/generations/{number}/codebooks")
def codebooks(service: Service, *, number: GenerationNumber) -> shapes.Codebooks:
    """Its codewords, time coordinate first, and each codebook's curvature as the positive c."""
    return service.models.codebooks(number)


@route("GET", "/v1/generations/{number}/exemplars")
def codeword_exemplars(service: Service, *, number: GenerationNumber) -> shapes.Exemplars:
    """What each codeword stands for, among the pool and the replay buffer."""
    sample_ids = tuple(samples.even_ids(service.state.db, EXEMPLAR_SAMPLES))
    return shapes.Exemplars(_cached_exemplars(service.models, number, sample_ids))


@route("PUT", "/v1/pin/{number}")
def pin(service: Service, *, number: GenerationNumber) -> shapes.Live:
    """Makes a generation live, as in a roll-back. Later candidates wait until the pin is lifted."""
    generations.whole_folder_of(service.state, number)
    return shapes.Live(inbox.submit(service.state, changes.Pin(number)), pinned=True)


@route("DELETE", "/v1/pin")
def lift_pin(service: Service) -> shapes.Live:
    """Makes the latest generation live."""
    if generations.pinned(service.state.db) is None:
        return shapes.Live(service.models.live_manifest().generation, pinned=False)
    return shapes.Live(inbox.submit(service.state, changes.Pin(None)), pinned=False)


@route("POST", "/v1/rounds", status=202)
def train_now(service: Service) -> shapes.Done:
    """Starts a round on the pool now. The status shows its progress, and an event its outcome."""
    service.daemon.request_round()
    return shapes.Done()


@route("GET", "/v1/replay")
def replay(service: Service, *, limit: PictureLimit = 24) -> shapes.Replay:
    """An even sample of each stratum of the replay buffer."""
    return samples.replay_overview(service.state.db, limit)


@route("GET", "/v1/samples/{id}", "image/jpeg")
def sample(service: Service, *, id: Number) -> bytes:
    """An image of the pool or the replay buffer."""
    return samples.image(service.state.db, id)

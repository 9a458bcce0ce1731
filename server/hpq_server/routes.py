"""The /v1 routes and /healthz."""

import asyncio
import math
from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from hpq_device.daemon import Daemon
from hpq_device.search.filters import Filters
from hpq_device.search.searcher import Searcher
from hpq_device.state.events import events_after
from hpq_device.state.generations import listing
from hpq_device.state.status import read_status
from hpq_edge.errors import NotFoundError, UserError
from hpq_server.wire import parameters, reply, uploaded_images

EVENT_POLL_SECONDS = 0.25
Number = Annotated[int, Meta(ge=0, le=2**62)]


class EncodeQuery(Struct, forbid_unknown_fields=True):
    generation: Number | None = None
    region: str | None = None


class SearchQuery(Struct, forbid_unknown_fields=True):
    k: int = 10
    id: Number | None = None
    stream: str | None = None
    scene: Number | None = None
    since: float = -math.inf
    until: float = math.inf
    region: str | None = None


class PageQuery(Struct, forbid_unknown_fields=True):
    after: Annotated[int, Meta(ge=-1, le=2**62)] = 0
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 1000


class Routes:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon, self.models, self.state, self.archive = (
            daemon,
            daemon.models,
            daemon.state,
            Searcher(daemon.models),
        )
        self.closing = False

    def table(self) -> list[Route]:
        return [
            Route("/v1/encode", self.encode, methods=["POST"]),
            Route("/v1/search", self.search, methods=["GET", "POST"]),
            Route("/v1/codes", self.codes),
            Route("/v1/codes/latest", self.latest_codes),
            Route("/v1/thumbnails/{id:int}", self.thumbnail),
            Route("/v1/generations", self.generations),
            Route("/v1/generations/{number:int}", self.manifest),
            Route("/v1/generations/{number:int}/codebooks", self.codebooks),
            Route("/v1/status", self.status),
            Route("/v1/events", self.events),
            Route("/healthz", self.health),
        ]

    async def encode(self, request: Request) -> Response:
        query, files = parameters(request, EncodeQuery), await uploaded_images(request)

        def work() -> dict[str, Any]:
            manifest = self.models.manifest(
                self.daemon.encoder.generation if query.generation is None else query.generation
            )
            images = [file.pixels(manifest.size[0], query.region) for file in files]
            codes, bridged = self.models.codes(images, manifest.generation)
            answer = {"generation": manifest.generation, "code": (codes[0] if len(codes) == 1 else codes).tolist()}
            return answer | ({"bridged": True} if bridged else {})

        return reply(request, await run_in_threadpool(work))

    async def search(self, request: Request) -> Response:
        query = parameters(request, SearchQuery)
        filters = Filters(query.stream, query.scene, query.since, query.until)
        if query.id is not None:
            return reply(request, {"hits": await run_in_threadpool(self.archive.by_id, query.id, query.k, filters)})
        if request.method != "POST":
            raise UserError("There is nothing to search for; POST an image, or give ?id= for a stored moment.")
        files = await uploaded_images(request)

        def work() -> dict[str, Any]:
            size = self.archive.query_size()
            hits = [self.archive.by_image(file.pixels(size, query.region), query.k, filters) for file in files]
            return {"hits": hits[0] if len(hits) == 1 else hits}

        return reply(request, await run_in_threadpool(work))

    def codes(self, request: Request) -> Response:
        query = parameters(request, PageQuery)
        return reply(request, self.archive.page(max(query.after, 0), query.limit))

    def latest_codes(self, request: Request) -> Response:
        return reply(request, {"codes": self.archive.latest()})

    def thumbnail(self, request: Request) -> Response:
        if image := self.archive.thumbnail(self.archive.find(min(request.path_params["id"], 2**62))):
            return Response(image, headers={"Cross-Origin-Resource-Policy": "same-origin"}, media_type="image/jpeg")
        raise NotFoundError("That moment's thumbnail is no longer kept; raise archive_megabytes to keep more.")

    def generations(self, request: Request) -> Response:
        return reply(request, {"generations": listing(self.state)})

    def manifest(self, request: Request) -> Response:
        return reply(request, self.models.manifest(request.path_params["number"]))

    def codebooks(self, request: Request) -> Response:
        return reply(request, self.models.codebooks(request.path_params["number"]))

    def status(self, request: Request) -> Response:
        return reply(request, read_status(self.state, self.daemon.activity()))

    def events(self, request: Request) -> Response:
        query = parameters(request, PageQuery)
        if "text/event-stream" not in request.headers.get("accept", ""):
            return reply(request, {"events": events_after(self.state.db, query.after, query.limit)})
        resumed = request.headers.get("last-event-id", "")
        after = int(resumed[:18]) if resumed.isdecimal() else query.after
        return StreamingResponse(self._event_stream(after), 200, {"Cache-Control": "no-store"}, "text/event-stream")

    async def _event_stream(self, after: int) -> AsyncIterator[bytes]:
        yield b": connected\n\n"
        while not self.closing:
            for event in events_after(self.state.db, after, 1000):
                after = event["id"]
                yield b"id: %d\ndata: %s\n\n" % (after, msgspec.json.encode(event))
            await asyncio.sleep(EVENT_POLL_SECONDS)

    async def health(self, request: Request) -> Response:
        if problem := self.daemon.activity()["problem"]:
            return reply(request, {"ok": False, "error": problem}, 503)
        return reply(request, {"ok": True})

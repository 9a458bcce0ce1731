"""What the daemon sees and does: its status, health, metrics, pictures and events."""

import asyncio
import itertools
from collections.abc import AsyncIterator

import msgspec
import prometheus_client
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from hpq_device.store import archive, events, scenes, streams
from hpq_device.store.status import read_status
from hpq_edge.errors import NotFoundError
from hpq_edge.images import to_jpeg
from hpq_server import shapes
from hpq_server.http.endpoints import Endpoints, Number
from hpq_server.http.wire import reply
from hpq_server.routes.parameters import After, Limit
from hpq_server.service import Service

TIMELINE_ENTRIES = 60  # scenes, and generations
PICTURE_QUALITY = 90
EVENT_POLL_SECONDS = 0.25
KEEP_ALIVE_POLLS = 60  # a comment is sent this often, so that proxies keep the stream open
route = Endpoints()


@route("GET", "/healthz")
async def health(service: Service, request: Request) -> shapes.Health | Response:
    """200, or 503 while a stream is down, the disk takes no writes or the daemon's loop is stuck."""
    problem = service.daemon.activity().problem
    return reply(request, shapes.Health(False, problem), 503) if problem else shapes.Health(True)


@route("GET", "/metrics", "text/plain; version=0.0.4")
def metrics(service: Service) -> bytes:
    """For Prometheus."""
    return prometheus_client.generate_latest(service.metrics.registry)


@route("GET", "/v1/status")
def status(service: Service) -> shapes.Status:
    """As `hpq-edge status`."""
    return read_status(service.state, service.daemon.activity())


@route("GET", "/v1/timelines")
def timelines(service: Service) -> shapes.Timelines:
    """For each stream, the frames at which its latest scenes and generations began."""
    db, found = service.state.db, []
    for stream in streams.listing(db):
        if stretches := scenes.stretches(db, stream.name, TIMELINE_ENTRIES):
            swaps = archive.swaps(db, stream.name, TIMELINE_ENTRIES)
            found.append(shapes.Timeline(stream.name, stream.frames, stretches, swaps))
    return shapes.Timelines(found)


@route("GET", "/v1/picture", "image/jpeg")
def picture(service: Service, *, stream: str) -> bytes:
    """A stream's newest frame, as the encoder saw it."""
    frame = service.daemon.newest_frame(stream)
    if frame is None:
        raise NotFoundError(
            f"No frame has come from {stream!r} since the daemon started; /v1/status lists the streams."
        )
    return to_jpeg(frame.pixels, PICTURE_QUALITY)


@route("GET", "/v1/events")
def event_log(
    service: Service, request: Request, *, after: After = 0, limit: Limit = 1000, last: Number | None = None
) -> shapes.Events | Response:
    """Events after an id, or among the `last` so many. With `Accept: text/event-stream`, server-sent events."""
    if last is not None:
        after = max(after, events.id_before_last(service.state.db, last))
    if "text/event-stream" not in request.headers.get("accept", ""):
        return shapes.Events(events.after(service.state.db, after, limit))
    resumed = request.headers.get("last-event-id", "")
    if resumed.isdecimal():
        after = int(resumed[:18])  # SQLite takes no more digits
    return StreamingResponse(_event_stream(service, after), media_type="text/event-stream")


async def _event_stream(service: Service, after: int) -> AsyncIterator[bytes]:
    for polls in itertools.count():
        if service.is_closing:
            return
        if polls % KEEP_ALIVE_POLLS == 0:
            yield b": connected\n\n"
        for event in events.after(service.state.db, after, 1000):
            after = event.id
            yield b"id: %d\ndata: %s\n\n" % (after, msgspec.json.encode(event))
        await asyncio.sleep(EVENT_POLL_SECONDS)
